"""The device and the ranks that a trial trains on: precision, layout, compiling and random state."""
