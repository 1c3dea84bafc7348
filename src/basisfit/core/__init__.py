"""Tools that know nothing of fitting: array types, threads, compilation, extended precision."""
