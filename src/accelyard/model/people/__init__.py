"""People: the list of users, and how a host vouches for its Unix accounts."""
