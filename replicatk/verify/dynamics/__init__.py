"""What is derived from an equation of motion, against its explicit drift."""
