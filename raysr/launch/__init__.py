"""Starting or continuing a run: the checks before step 1, and training without Ray."""
