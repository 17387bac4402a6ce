"""Numbers from the microscopic model. Nothing here knows the theory that it checks."""
