"""Generators that take clips, as `[N, T, C, H, W]`."""
