"""Models from the literature. Each is a few lines of the language, and nothing else knows them."""

from replicatk.models.dynamics import (
    CatalogueEntry,
    delayed_sequence,
    hidden_neurons,
    nonreciprocal_hopfield,
    spherical_quench,
    transverse_force,
)
from replicatk.models.statics import (
    ghatak_sherrington,
    hopfield,
    p_spin,
    perceptron,
    random_field_sk,
    sherrington_kirkpatrick,
    spherical_hopfield,
)

__all__ = [
    "CatalogueEntry",
    "delayed_sequence",
    "ghatak_sherrington",
    "hidden_neurons",
    "hopfield",
    "nonreciprocal_hopfield",
    "p_spin",
    "perceptron",
    "random_field_sk",
    "sherrington_kirkpatrick",
    "spherical_hopfield",
    "spherical_quench",
    "transverse_force",
]
