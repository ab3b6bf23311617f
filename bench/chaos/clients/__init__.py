"""What the clients do: boot VMs, share cards in every other way, and change the fleet."""
