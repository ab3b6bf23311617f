"""Clients for Keystone's catalog, Placement and Nova."""
