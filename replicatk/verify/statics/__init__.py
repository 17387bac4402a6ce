"""What is derived from a Hamiltonian, against sums over the spins of a few replicas."""
