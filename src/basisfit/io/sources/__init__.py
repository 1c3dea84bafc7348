"""What gives blocks of unconverted rows on each pass: text, workbooks, Parquet and lazy frames."""
