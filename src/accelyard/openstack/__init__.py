"""Clients for Keystone's catalog, Placement, Nova and Glance, and for images at URLs."""
