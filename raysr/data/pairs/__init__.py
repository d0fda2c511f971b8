"""Pairs of a low-resolution and a high-resolution image."""
