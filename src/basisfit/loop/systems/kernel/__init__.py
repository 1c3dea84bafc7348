"""The systems for a kernel that has more columns than the normal equations can take."""
