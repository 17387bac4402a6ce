"""`rk.sweep`: a function over a grid, on any executor, with a store from which it resumes."""
