"""Searches and schedulers, replayed on recorded learning curves. See docs/sweeps.md."""
