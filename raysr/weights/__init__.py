"""Weights files: reading and writing them, and finding which network one holds."""
