"""`rk.solve` and `rk.branches`: the phases at one point, and the choice among them."""
