"""Writing a saved model for other programs, and blending two."""
