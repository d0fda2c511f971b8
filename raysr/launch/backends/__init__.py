"""Where trials train: in this process, or on Ray."""
