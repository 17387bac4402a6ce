"""Trajectories of the overlap equations."""
