"""How a host's cards are wired to each other, and to its RDMA NICs."""
