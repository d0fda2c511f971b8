"""What is particular to the option files of BasicSR, Real-ESRGAN and their forks."""
