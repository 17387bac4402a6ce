"""The symbolic theory of a `Hamiltonian`: its replica free energy, and the ansatz that solves it."""
