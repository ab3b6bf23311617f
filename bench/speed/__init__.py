"""Accelyard and upstream Cyborg, measured in turn in the same cloud."""
