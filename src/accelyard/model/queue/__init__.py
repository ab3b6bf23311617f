"""The queue for cards: its order, its plan, and what a waiter is told."""
