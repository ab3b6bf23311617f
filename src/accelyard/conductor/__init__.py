"""Use cases and reconcilers.

A use case is a plain function of a connection, which a front end hands to `Database.read` or
`Database.write`. `service.Conductor` runs the reconcilers, and the few use cases that need them.
"""
