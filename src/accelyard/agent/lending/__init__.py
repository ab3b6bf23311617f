"""Lend the host's cards to its Kubernetes cluster, as the DRA driver `accelyard.io`.

This is imported only on a host that has `[lending] cluster`.
"""
