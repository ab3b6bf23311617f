"""Cyborg's API, microversions 2.0 to 2.3. Nothing of ours is added to it."""
