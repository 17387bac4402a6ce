"""What Python and the compiled kernels hand each other."""

from typing import NamedTuple

import numpy as np

from replicatk.codegen.statics import energy_source

# The state of a chain is one row: these three numbers, then the site sums, the projections of some vectors on all
# random vectors, the fields of the matrix, and all vectors, of which the spins come last. The energy is
# COUPLING + REST wherever no hard constraint is violated.
COUPLING, REST, VIOLATIONS = range(3)
SUMS = energy_source.SUMS
# Doubles in a cache line. The fields and the matrix start on one.
LINE = 8

# A row of `Model.species`: the number of sites, their first row in `Model.sites`, and the ranges of their spins and
# of their vectors. Each set of labels counts as a species of one site, without any of those.
SIZE, FIRST_SITE, FIRST_SPIN, END_OF_SPINS, FIRST_VECTOR, END_OF_VECTORS = range(6)
# A row of `Model.spins` starts with that of its species. Then come its place in a state, how many values it lists,
# and whether it is spherical, stands in a tensor, and has the same prior as its negative.
SPIN_START, VALUE_COUNT, IS_SPHERICAL, HAS_TENSOR, IS_SYMMETRIC = range(6, 11)
# A row of `Model.vectors`: its places in a state for itself, its projections and its fields, which are 0 for what it
# lacks; its first row in the matrix; and the range of columns outside of which those rows vanish.
START, PROJECTIONS, FIELDS, FIRST_ROW, LOW, HIGH = range(6)

# A record of two replicas is one row: these numbers, then a *block* for each pair of vectors, the site sums, and for
# all projections the overlaps, their squares and their products between the replicas.
(
    ENERGY,
    # Of each replica: the cosine to the start.
    BASIN,
    BASIN2,
    # Of the first replica alone.
    OWN_ENERGY,
    OWN_VIOLATIONS,
    # Of both.
    ANY_VIOLATIONS,
    # The first block, which is that of all spins as one vector.
    Q,
    Q2,
    Q_ABS,
    Q_DIAG,
    MAGNETIZATION,
    MAGNETIZATION2,
    # By how much a replica's squared overlap with its own past exceeds that with the other's. At no delay it is SPREAD.
    MEMORY,
    SPREAD,
) = range(14)
BLOCK = SPREAD + 1 - Q

# While a site's entries flip, a *case* is a state of the pool with one value of that site's first spin: four numbers,
# then the site sums, and the components of the vectors at that site.
CASE_SUMS = 4

# The places in `Scratch.tally`: the states of the pool that a step forbade, and over the flips that were taken, the
# sums of ln(Z′/Z)ⁿ and of its size.
LOST, GAIN, SWING = range(3)

# As the price of one violation, this acts as infinity, and still gives 0 for none.
HARD = 1e30


class Parts(NamedTuple):
    """Where the parts of a state start."""

    projections: int
    end_of_projections: int
    fields: int
    vectors: int
    spins: int


class Model(NamedTuple):
    """One sample of the disorder. It has scratch space, so each thread needs its own."""

    # M of the energy x·Mx/2, where x has the coupled vectors end to end. Its diagonal follows as a last row.
    matrix: np.ndarray
    # For each site, its couplings in all tensors, by the other sites in lexicographic order.
    table: np.ndarray
    # For each site, its entries of all random vectors. A row for each set of labels follows.
    sites: np.ndarray
    species: np.ndarray
    spins: np.ndarray
    vectors: np.ndarray
    # For each vector of spins, its values, or the two bounds of real ones.
    values: np.ndarray
    # The logarithms of their weights. Without columns where no value is preferred.
    log_prior: np.ndarray
    places: np.ndarray
    constants: np.ndarray
    parts: Parts
    addresses: tuple[int, ...]
    # After the move in hand: REST, VIOLATIONS and the site sums; and each vector's component at its site or sites.
    trial: np.ndarray
    images: np.ndarray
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
    # The typical step of each vector of real spins on each rung, and whether those adapt as the chains run.
    widths: np.ndarray = np.empty((0, 0))
    is_tuning: bool = False


class Bins(NamedTuple):
    """Of the histograms of q."""

    number: int
    lowest: float
    width: float

    @property
    def centres(self) -> np.ndarray:
        return (self.lowest + self.width * (np.arange(self.number) + 0.5)).round(12)


class Watch(NamedTuple):
    """What is recorded of two replicas."""

    # For each block: where its two vectors start among the vectors, their length, and its row in `counts`, or −1.
    pairs: np.ndarray
    # The vectors of each replica in the past.
    past: np.ndarray
    # For all spins: the start's direction from the middle of their values, 1 where they have a start, and that middle.
    basin: np.ndarray
    # The histograms of q.
    counts: np.ndarray
    lowest: float
    width: float
    # N, by which the energy, the site sums and the projections are divided.
    size: float
    # For the spins of both replicas at evenly spaced times.
    snapshots: np.ndarray


class Couplings(NamedTuple):
    """The Gaussian couplings that evolve, each in units of its standard deviation."""

    x: np.ndarray
    # Coupling k has the terms from firsts[k] up to firsts[k + 1].
    firsts: np.ndarray
    # Each term adds amplitude · x · Π vectors[members] to the energy. A member beyond the vectors stands for 1.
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
    """The columns of `Model.sites` that evolve, each in the rows of one species."""

    species: np.ndarray
    columns: np.ndarray
    # The values of each, the cumulative probabilities with which they are proposed, ln(law/proposal) of each value, and
    # how many there are: none for Gaussian entries.
    values: np.ndarray
    cumulative: np.ndarray
    log_odds: np.ndarray
    lengths: np.ndarray
    # Whether one entry can change the energy by as much as one spin does: in a site sum, or as a label.
    is_strong: np.ndarray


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
    # (2, components + 1, pool): the pool's vectors and then ones; those times the weights, and room for a product.
    spins: np.ndarray
    # (values + 1, sums + 1): how a flip changes the site sums for each value, then room for results.
    terms: np.ndarray
    # Summed over the run: see `LOST`.
    tally: np.ndarray
