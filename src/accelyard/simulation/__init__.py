"""Made-up hardware, for the demo and for tests. The real drivers read it."""
