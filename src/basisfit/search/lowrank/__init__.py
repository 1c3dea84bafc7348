"""The curves and the rank of low-rank terms."""
