"""Runs on each host: discovers its devices and reports them."""
