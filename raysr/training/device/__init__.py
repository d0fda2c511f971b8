"""The device and the ranks that a trial trains on."""
