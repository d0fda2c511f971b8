"""Reading BasicSR's and Real-ESRGAN's option files as experiments."""
