"""Compare how cards are used with who holds them: idle claims, and use with no claim."""
