"""`rk.transition` and `rk.phase_diagram`: where solutions change along a line in parameter space."""
