"""What `auto` means for a trial: its precision, its memory format and its loaders."""
