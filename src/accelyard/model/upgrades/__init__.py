"""What lets two releases work together."""
