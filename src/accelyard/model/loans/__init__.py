"""Loans, as the server keeps them. `lending/` has what it says to agents of them."""
