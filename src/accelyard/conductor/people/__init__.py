"""The list of users, and who a caller is."""
