"""Whether a card is kept busy, and whether those who use it hold it."""
