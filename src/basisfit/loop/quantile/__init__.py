"""The least pinball loss of a formula whose sizes and penalties are all given."""
