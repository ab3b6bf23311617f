"""The HTTP front end: Cyborg's API under `/v2`, and our own under `/api/v1`."""
