"""Lend the host's cards to its Kubernetes cluster, as the DRA driver `accelyard.io`.

All but `extra` is imported only on a host that has `[lending] cluster`.
"""
