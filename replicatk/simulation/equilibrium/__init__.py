"""Numbers from a Hamiltonian without replicas: enumeration and sampling."""
