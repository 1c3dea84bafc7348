"""The entry points: from the arguments to a job, and from its solution to a Fit."""
