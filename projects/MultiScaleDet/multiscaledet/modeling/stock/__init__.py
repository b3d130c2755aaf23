"""The papers' parts in Detectron2's registries, built from YAML configs. docs/detectron2.md is their guide."""
