"""Bursts for training and validation, synthesised from photographs or recorded."""
