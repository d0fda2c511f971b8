"""Showing a run: in the terminal, in a notebook, and as a sweep's report files."""
