"""The ansatz in which all replicas are alike, and its stability."""
