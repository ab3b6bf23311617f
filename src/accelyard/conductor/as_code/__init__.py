"""Write the fleet's settings as a file, and make the fleet as a file says."""
