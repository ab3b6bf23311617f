"""Fuzz the parsers that Accelyard has of its own."""
