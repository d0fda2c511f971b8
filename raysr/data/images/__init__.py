"""Image files: finding, decoding, caching and resizing them."""
