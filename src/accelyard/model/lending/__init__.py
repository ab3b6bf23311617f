"""Cards that are lent to a Kubernetes cluster."""
