"""Turns images on disk into batches. Each sample depends only on the seed and its position."""
