"""The pages on which people share cards without Nova."""
