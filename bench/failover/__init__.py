"""Real failovers of the database, under load, and a checker of what the clients were told."""
