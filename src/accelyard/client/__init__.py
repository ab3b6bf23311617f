"""Reach a server from Python. The commands find it and call it with the same code."""
