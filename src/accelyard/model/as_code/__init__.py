"""The files that `export` writes and `apply` reads."""
