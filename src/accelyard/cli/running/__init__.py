"""`accelyard run`. It races other schedulers to start, so it imports very little."""
