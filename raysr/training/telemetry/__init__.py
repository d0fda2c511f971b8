"""What a trial measures of itself: its losses, speed and use of the machine."""
