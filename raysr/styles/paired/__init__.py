"""What the styles that learn from LR/HR pairs share."""
