"""Sending an experiment to a cluster as a Ray job."""
