"""Makes LR images that look like real, poor ones: by a list of steps, or as Real-ESRGAN does."""
