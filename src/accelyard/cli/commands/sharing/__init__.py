"""The commands by which people share cards without Nova."""
