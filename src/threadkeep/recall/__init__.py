"""Recall: what a turn is told beyond its window, and the references that record it."""
