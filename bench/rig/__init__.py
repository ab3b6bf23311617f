"""What the speed and scale benchmarks share: servers on loopback, a made-up fleet, and timing."""
