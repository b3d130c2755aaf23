"""Training every row of a table, and comparing finished runs."""
