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
