"""Read a Kubernetes cluster: list and watch it, and decode what its schedulers and plugins wrote.

Only `client` knows HTTP. The decoders are pure, and turn bad input into problems, never errors.
"""
