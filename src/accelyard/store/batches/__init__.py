"""Run the busiest statements with little work for each, and several in one round trip."""
