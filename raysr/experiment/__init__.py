"""An experiment file, read and validated, and other programs' option files."""
