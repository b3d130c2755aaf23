"""The table runner and its report."""
