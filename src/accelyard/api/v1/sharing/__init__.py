"""The routes by which people share cards without Nova."""
