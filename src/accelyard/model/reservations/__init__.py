"""Reservations: cards that are promised to a project for a time to come."""
