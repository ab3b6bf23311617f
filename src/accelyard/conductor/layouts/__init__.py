"""Reshaping: what is asked of each card, and the work that gives it that layout."""
