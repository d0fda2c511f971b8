"""Enlarging images, videos and bursts with a saved model."""
