"""The benchmarks of `raysr data prepare`."""
