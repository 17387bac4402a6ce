"""Where the overlap equations settle: fixed points, cycles, their bifurcations, and Lyapunov exponents."""
