"""Matching, metrics, the evaluator and the report."""
