"""Landau theory: the free energy f[Q] as a sum of invariants of Q, and its Parisi solution."""
