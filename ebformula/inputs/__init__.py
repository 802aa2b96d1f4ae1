"""From frames and arrays to a `Layout`: dtypes, missing values, and each row's path."""
