"""What Python and the compiled kernels hand each other."""

from __future__ import annotations

import math
from dataclasses import dataclass, field
from typing import NamedTuple

import numpy as np

from replicatk.codegen.statics import energy_source
from replicatk.numerics.portable import Cube, Integers, IntegerTable, Matrix, Struct, Vector

# The state of a chain is one row: these three numbers, then the site sums, the projections of some vectors on all
# random vectors, room for the move in hand, the fields of the matrix, and all vectors, of which the spins come last.
# The energy is COUPLING + REST wherever no hard constraint is violated.
COUPLING, REST, VIOLATIONS = range(3)
SUMS = energy_source.SUMS
# Doubles in a cache line. The fields and the matrix start on one.
LINE = 8
# A sweep may bring only the fields of so many sites up to date as it passes them, and the others afterwards in one go.
SITE_BLOCK = 32
# It then takes so many fields at a time, whose changes in single precision fill eight registers.
STRIP = 64

# The random stream of a chain is one row: its key, its number, the draws so far, and how much is left of its supply.
# That supply follows: uniform numbers u, their logarithms, and once `HAS_ODDS` is set also ln((1 − u)/u).
KEY, CHAIN, DRAWS, LEFT, HAS_ODDS = range(5)
SUPPLY = 128
UNIFORMS, LOGARITHMS, ODDS, STREAM_WIDTH = range(LINE, LINE + 4 * SUPPLY, SUPPLY)

# A row of `Model.species`: the number of sites, their first row in `Model.sites`, and the ranges of their spins and
# of their vectors. Each set of labels counts as a species of one site, without any of those.
SIZE, FIRST_SITE, FIRST_SPIN, END_OF_SPINS, FIRST_VECTOR, END_OF_VECTORS = range(6)
# A row of `Model.spins` starts with that of its species. Then come its place in a state, how many values it lists,
# and whether it is spherical, stands in a tensor, has the same prior as its negative, and may go by `Blocks`.
SPIN_START, VALUE_COUNT, IS_SPHERICAL, HAS_TENSOR, IS_SYMMETRIC, HAS_BLOCKS = range(6, 12)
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

# While a site's entries flip, a *case* is a state of the pool with one value of that site's first spin: five numbers,
# then the site sums, and the components of the vectors at that site.
CASE_SUMS = 5

# The places in `Pool.tally`: the states of the pool that a step forbade, and over the flips that were taken, the
# sums of ln(Z′/Z)ⁿ and of its size.
LOST, GAIN, SWING = range(3)

# As the price of one violation, this acts as infinity, and still gives 0 for none.
HARD = 1e30


def aligned_zeros(*shape: int) -> np.ndarray:
    """They start on a cache line."""
    buffer = np.zeros(math.prod(shape) + LINE)
    first = -buffer.ctypes.data // 8 % LINE
    return buffer[first : first + math.prod(shape)].reshape(shape)


class Bins(NamedTuple):
    """Of the histograms of q."""

    number: int
    lowest: float
    width: float

    @property
    def centres(self) -> np.ndarray:
        return (self.lowest + self.width * (np.arange(self.number) + 0.5)).round(12)


class Pace(NamedTuple):
    """The disorder takes `steps` steps in one relaxation time. Each averages `pool` states, `gap` sweeps apart."""

    steps: int
    pool: int
    gap: int


@dataclass(frozen=True)
class Parts(Struct):
    """Where the parts of a state start."""

    projections: int
    # After the move in hand: REST, VIOLATIONS and the site sums; and each vector's component at its site or sites.
    trial: int
    images: int
    # Room for the spins that a generated function takes.
    others: int
    # The rows of the matrix that most fields still lack: their count, and then a word for each.
    pending: int
    fields: int
    vectors: int
    spins: int


@dataclass(frozen=True)
class Blocks(Struct):
    """A matrix for sweeps by blocks of sites, as `blocks.py` makes it. Without one, the arrays are empty."""

    # For each site, its couplings to the sites of its own block.
    near: Matrix
    # All other couplings, divided by the largest. They are in single precision, two to a word, and padded with zeros.
    far: Matrix
    # The largest step of a spin, by which a pending step is divided, and its product with the largest coupling.
    span: float
    scale: float
    # A ladder with a larger β does not use them.
    largest_beta: float
    # Whether the energy has no other term, at the present values of the parameters.
    is_whole_energy: bool


@dataclass(frozen=True)
class Model(Struct):
    """One sample of the disorder."""

    # M of the energy x·Mx/2, where x has the coupled vectors end to end. Its diagonal follows as a last row.
    matrix: Matrix
    # For each site, its couplings in all tensors, by the other sites in lexicographic order.
    table: Matrix
    # For each site, its entries of all random vectors. A row for each set of labels follows.
    sites: Matrix
    species: IntegerTable
    spins: IntegerTable
    vectors: IntegerTable
    # For each vector of spins, its values, or the two bounds of real ones.
    values: Matrix
    # The logarithms of their weights. Without columns where no value is preferred.
    log_prior: Matrix
    # The `places` and the `constants` of the generated functions, and their addresses on the CPU.
    offsets: Integers
    constants: Vector
    addresses: Integers
    parts: Parts
    blocks: Blocks
    # Turns 1 if an energy comes out as NaN.
    faults: Integers
    # The workers' `cancellation`. Once it is set, the kernels on the CPU leave their loops.
    stop: Integers


@dataclass(frozen=True)
class Ladder(Struct):
    """The weight on rung k is the prior times exp(−betas[k]·energy − walls[k]·violations). Rung 0 is measured."""

    betas: Vector
    walls: Vector
    # Whether s → −s is tried as a move.
    reflects: bool
    # Whether discrete spins also move in pairs, as they must in a well that is narrower than one flip.
    moves_pairs: bool
    # The typical step of each vector of real spins on each rung.
    widths: Matrix = field(default_factory=lambda: np.empty((0, 0)))
    # Whether those adapt as the chains run. The replicas then write to the same numbers, so this is for the CPU alone.
    is_tuning: bool = False


@dataclass(frozen=True)
class Chains(Struct):
    """All rungs of the first replica, then those of the second, and so on."""

    states: Matrix
    streams: Matrix
    # The stream for what concerns them all.
    rng: Vector


@dataclass(frozen=True)
class Watch(Struct):
    """What is recorded of two replicas."""

    # For each block: where its two vectors start among the vectors, their length, and its row in `counts`, or −1.
    pairs: IntegerTable
    # The vectors of each replica in the past.
    past: Matrix
    # For all spins: the start's direction from the middle of their values, 1 where they have a start, and that middle.
    basin: Matrix
    # The histograms of q.
    counts: Matrix
    lowest: float
    width: float
    # N, by which the energy, the site sums and the projections are divided.
    size: float
    # For the spins of both replicas at evenly spaced times.
    snapshots: Cube


@dataclass(frozen=True)
class Couplings(Struct):
    """The Gaussian couplings that evolve, each in units of its standard deviation."""

    x: Vector
    # The noise of the last step, and room for the next step.
    noise: Vector
    steps: Vector
    # Coupling k has the terms from firsts[k] up to firsts[k + 1].
    firsts: Integers
    # Each term adds amplitude · x · Π vectors[members] to the energy. A member beyond the vectors stands for 1.
    amplitudes: Vector
    members: IntegerTable
    # The model's matrix and table are views of this array.
    storage: Vector
    # Its entry j holds Σ shares[k] · x[sources[k]], for k from starts[j] up to starts[j + 1].
    starts: Integers
    sources: Integers
    shares: Vector
    # Whether those of one site also change their signs together.
    is_gauged: bool


@dataclass(frozen=True)
class Entries(Struct):
    """The columns of `Model.sites` that evolve, each in the rows of one species."""

    species: Integers
    columns: Integers
    # The values of each, the cumulative probabilities with which they are proposed, ln(law/proposal) of each value, and
    # how many there are: none for Gaussian entries.
    values: Matrix
    cumulative: Matrix
    log_odds: Matrix
    lengths: Integers
    # 1 where one entry can change the energy by as much as one spin does: in a site sum, or as a label.
    is_strong: Integers


@dataclass(frozen=True)
class Pool(Struct):
    """The thermal states over which one step of the disorder averages."""

    states: Matrix
    # The weight of each state after the flips so far, and its factor from the flip in hand.
    weights: Vector
    ratios: Vector
    # By state and value: the cases as they are, and as they would be after a flip.
    cases: Cube
    tried: Cube
    # By value: what the site in hand adds to the site sums.
    terms: Matrix
    # By component and state: the vectors and then ones, and those times the weights.
    components: Matrix
    weighted: Matrix
    # −1 at the sites that were reversed together with their couplings. The last one stands for a factor 1.
    signs: Vector
    # Summed over the run: see `LOST`.
    tally: Vector


@dataclass(frozen=True)
class Evolution(Struct):
    """The disorder that evolves. A step lasts `dt`, and the states of its pool are `gap` sweeps apart."""

    couplings: Couplings
    entries: Entries
    pool: Pool
    n: float
    dt: float
    gap: int
