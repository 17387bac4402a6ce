"""Saddle points of the replica free energy, and the transitions between them."""
