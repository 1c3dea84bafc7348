"""Arrays, lists and frames as tables, with no copy of what is already float64."""

from basisfit.io.memory.table import MemoryTable, distinct_names

__all__ = ["MemoryTable", "distinct_names"]
