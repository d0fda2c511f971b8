"""WebDataset tar shards: writing them, indexing them, and streaming them into training."""
