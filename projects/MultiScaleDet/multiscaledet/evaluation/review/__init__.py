"""Finds labels that are probably wrong, by comparing them with a model's detections. docs/review.md has the method."""
