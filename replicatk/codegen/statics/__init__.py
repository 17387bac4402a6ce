"""The small lowerings of a Hamiltonian: energy changes for the samplers, and integrands for the replica theory."""
