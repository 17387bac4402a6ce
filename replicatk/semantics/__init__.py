"""What a model says, and all that theory and simulation both need."""
