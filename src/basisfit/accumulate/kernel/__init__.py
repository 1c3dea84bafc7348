"""Products with a kernel matrix that is never stored: on the CPU, by NUFFT, or on a GPU."""
