"""Choosing a kernel's kind, widths, penalty and centres."""
