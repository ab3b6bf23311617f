"""Work three replicas while breaking them, and check the record of what they answered."""
