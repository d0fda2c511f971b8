"""Reading other programs' option files as experiments."""
