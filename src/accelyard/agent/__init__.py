"""Runs on each host: discovers its devices, reports them, and programs and cleans them."""
