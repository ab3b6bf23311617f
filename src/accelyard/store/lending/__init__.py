"""Loans, their cards, and the hosts that lend."""
