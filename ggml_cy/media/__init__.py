"""Reading images, sound and video."""
