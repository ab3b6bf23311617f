"""The queue for cards: reading what it plans from, starting waiters, and looking after them."""
