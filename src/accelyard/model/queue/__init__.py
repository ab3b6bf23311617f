"""The queue for cards: its order and its plan."""
