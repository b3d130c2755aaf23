"""What is particular to custom.py: how it chooses its settings, and how it reuses frozen feature maps."""
