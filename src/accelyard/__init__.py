"""Accelyard knows every accelerator in a fleet and hands each to one holder at a time."""
