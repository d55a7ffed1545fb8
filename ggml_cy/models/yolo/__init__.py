"""Object detection with YOLOv3-tiny."""
