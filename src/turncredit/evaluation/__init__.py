"""Held-out metrics, paired statistics and the report."""
