"""What a style, its model and a callback are written against."""
