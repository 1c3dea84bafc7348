"""Arrays, lists and frames as tables, with no copy of what is already float64."""

from basisfit.io.memory.table import MemoryTable

__all__ = ["MemoryTable"]
