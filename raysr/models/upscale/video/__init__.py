"""Writing videos and animations, frame by frame."""
