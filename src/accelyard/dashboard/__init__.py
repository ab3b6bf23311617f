"""The pages at /ui/, rendered on the server from the same use cases as the API."""
