"""Numbers from the theory."""
