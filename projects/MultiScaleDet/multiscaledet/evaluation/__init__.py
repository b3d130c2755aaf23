"""Matching, metrics and their intervals, the evaluator, the report and label review."""
