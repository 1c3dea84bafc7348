"""Where the table lies in a file: its separator, its header, and the rows that are not data."""
