"""A run's report and the files beside it."""
