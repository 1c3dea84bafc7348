"""A fit as a tree of arithmetic: `short` for people to read, or `stable` for programs to run.

The equation and each export are printers of that tree, and know nothing of bases.
"""
