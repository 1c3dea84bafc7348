"""Products with K on an NVIDIA GPU. Triton compiles the loops, and CuPy holds the arrays and launches them.

Neither is imported until a GPU is asked for.
"""

from basisfit.accumulate.kernel.gpu.card import pinned, why_no_gpu

__all__ = ["pinned", "why_no_gpu"]
