"""The roots of a system of saddle-point equations, for a batch of points at once, and the systems without steps."""
