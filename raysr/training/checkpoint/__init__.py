"""Saving and restoring a trial."""
