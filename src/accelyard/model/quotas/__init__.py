"""Quotas: how many cards a project or a user may hold, and for how long."""
