"""Losses on images, on a discriminator's logits and on embeddings."""
