"""Reshaping: which layout a request means for a card, and where each card stands."""
