"""Super-resolution of images or clips, with or without a discriminator."""
