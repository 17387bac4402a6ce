"""What Python and the compiled kernels hand each other."""

from typing import NamedTuple

import numpy as np

# The state of a chain is one row: these three numbers, then the site sums, the projections on all random vectors,
# the fields of the matrix, and the spins. The energy is COUPLING + REST wherever no hard constraint is violated.
COUPLING, REST, VIOLATIONS, SUMS = range(4)
# Doubles in a cache line. The fields and the matrix start on one.
LINE = 8

# A record of two replicas is one row: these numbers, then the site sums, and for all random vectors the overlaps,
# their squares and their products between the replicas.
(
    ENERGY,
    Q,
    Q2,
    Q_ABS,
    Q_DIAG,
    MAGNETIZATION,
    MAGNETIZATION2,
    # By how much a replica's squared overlap with its own past exceeds that with the other's. At no delay it is SPREAD.
    MEMORY,
    SPREAD,
    # Of each replica: the cosine to the start.
    BASIN,
    BASIN2,
    # Of the first replica alone.
    OWN_ENERGY,
    OWN_VIOLATIONS,
    # Of both.
    ANY_VIOLATIONS,
    RECORD_SUMS,
) = range(15)

# While a site's entries flip, a *case* is a state of the pool with one value of that spin: four numbers, then the sums.
CASE_SUMS = 4

# The places in `Scratch.tally`: the states of the pool that a step forbade, and over the flips that were taken, the
# sums of ln(Z′/Z)ⁿ and of its size.
LOST, GAIN, SWING = range(3)

# As the price of one violation, this acts as infinity, and still gives 0 for none.
HARD = 1e30


class Model(NamedTuple):
    """One sample of the disorder. It has scratch space, so each thread needs its own."""

    # M of the energy s·Ms/2. Its diagonal follows as a last row. Without any, it has no columns.
    matrix: np.ndarray
    # For each site, its couplings in all tensors, by the other sites in lexicographic order.
    table: np.ndarray
    # For each site, its entries of all random vectors.
    sites: np.ndarray
    # Empty on the sphere.
    values: np.ndarray
    # The logarithms of their weights. Empty where those are all the same.
    log_prior: np.ndarray
    constants: np.ndarray
    addresses: np.ndarray
    # REST, VIOLATIONS and the site sums after the move in hand.
    trial: np.ndarray
    others: np.ndarray
    # Counts the energies that came out as NaN.
    faults: np.ndarray
    # The workers' `cancellation`. Once it is set, the kernels leave their loops.
    stop: np.ndarray


class Ladder(NamedTuple):
    """The weight on rung k is the prior times exp(−betas[k]·energy − walls[k]·violations). Rung 0 is measured."""

    betas: np.ndarray
    walls: np.ndarray
    # Whether s → −s is tried as a move.
    reflects: bool
    # Whether discrete spins also move in pairs, as they must in a well that is narrower than one flip.
    moves_pairs: bool


class Histogram(NamedTuple):
    counts: np.ndarray
    lowest: float
    width: float


class Couplings(NamedTuple):
    """The Gaussian couplings that evolve, each in units of its standard deviation."""

    x: np.ndarray
    # Each adds amplitude · x · Π s[members] to the energy. Rows are filled up with N, which stands for a factor 1.
    amplitudes: np.ndarray
    members: np.ndarray
    # Its places in `storage`, filled up with −1. The model's matrix and table are views of that array.
    slots: np.ndarray
    storage: np.ndarray
    # The noise of the last step.
    noise: np.ndarray
    # Whether those of one site also change their signs together.
    is_gauged: bool


class Entries(NamedTuple):
    """The columns of `Model.sites` that evolve."""

    columns: np.ndarray
    # The values of each, the cumulative probabilities with which they are proposed, ln(law/proposal) of each value, and
    # how many there are: none for Gaussian entries.
    values: np.ndarray
    cumulative: np.ndarray
    log_odds: np.ndarray
    lengths: np.ndarray
    in_sums: np.ndarray


class Pace(NamedTuple):
    """The disorder takes `steps` steps in one relaxation time. Each averages `pool` states, `gap` sweeps apart."""

    steps: int
    pool: int
    gap: int


class Scratch(NamedTuple):
    pool: np.ndarray
    # (2, pool): the weight of each state after the flips so far, and its factor from the flip in hand.
    weights: np.ndarray
    # (2, pool, values, …): the cases as they are, and as they would be after a flip.
    cases: np.ndarray
    # (2, N + 1, pool): the pool's spins and then ones; the spins times the weights, and then room for a product.
    spins: np.ndarray
    # (values + 1, sums + 1): how a flip changes the site sums for each value, then room for results.
    terms: np.ndarray
    # Summed over the run: see `LOST`.
    tally: np.ndarray
