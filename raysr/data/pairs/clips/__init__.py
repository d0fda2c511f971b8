"""Clips as a kind of LR/HR data: videos, folders of frames, shards, and moving crops of photographs."""
