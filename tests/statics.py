"""Ansätze that several test files share."""

import replicatk as rk


def symmetric(hamiltonian):
    return rk.replicate(hamiltonian if isinstance(hamiltonian, rk.Hamiltonian) else rk.Hamiltonian(hamiltonian)).ansatz(
        steps=0
    )


sk = symmetric(rk.models.sherrington_kirkpatrick())
hopfield = symmetric(rk.models.hopfield())
three_state = symmetric(rk.models.ghatak_sherrington())
random_field = symmetric(rk.models.random_field_sk())
RETRIEVAL = {"m[0]": 1}


# They have no parameter and no wall, and something in each couples the replicas.
_COUPLING = {"matrix", "tensor 3", "tensor 4", "Hebb", "shifted square", "cosine"}
smooth_hamiltonians = rk.verify.strategies.hamiltonians(
    [(-1, 1), (0, 1), (-1, 0, 1), (-1, 0.5, 1)],
    [*sorted(_COUPLING), "frozen field", "listed overlap", "Gaussian overlap"],
).filter(lambda drawn: _COUPLING & set(drawn.terms))
