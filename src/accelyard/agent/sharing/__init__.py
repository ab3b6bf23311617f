"""The agent's part in sharing a host among people."""
