"""Loans of cards to Kubernetes clusters."""
