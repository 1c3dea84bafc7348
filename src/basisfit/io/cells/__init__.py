"""Text as values: what a cell looks like, how a whole column is spelt, and its parser."""
