"""Reservations: making them, keeping them, and moving them to other cards."""
