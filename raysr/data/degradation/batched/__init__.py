"""Degradation on a GPU: each operation takes a whole batch, in as many kernels at any size of batch."""
