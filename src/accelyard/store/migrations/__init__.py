"""One Alembic history for all three databases. A released migration never changes."""
