"""Training from shards in S3: the start, the speed, the bytes and what the order costs a model."""
