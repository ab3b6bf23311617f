"""What Accelyard's operations cost as the fleet grows, and how it bears thousands of agents."""
