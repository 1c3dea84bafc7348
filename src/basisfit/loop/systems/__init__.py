"""The linear systems. Each takes a job and a formula, and gives a `Solved`."""
