"""Tables, queries, retries and migrations.

Statements on a hot path are built once, at import: building one costs as much as running it.
"""
