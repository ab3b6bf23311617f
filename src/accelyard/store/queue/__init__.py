"""The queue's tables, and what its pass reads."""
