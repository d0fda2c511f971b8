"""The time of every command and Python function, for every style, on a small and on a large input."""
