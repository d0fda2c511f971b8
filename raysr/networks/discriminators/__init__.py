"""Networks that tell generated images from real ones."""
