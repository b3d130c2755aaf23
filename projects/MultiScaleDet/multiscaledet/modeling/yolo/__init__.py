"""YOLOv4 and YOLOv5-s, for comparison."""
