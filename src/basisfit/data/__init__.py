"""From the user's table to checked batches of rows, and what a survey of them finds."""
