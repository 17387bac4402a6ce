"""Parisi's ansatz with k steps, at T > 0 and at T = 0."""
