"""Independent sites as a table, with a column for each combination of their disorder, and their response to fields."""

import functools
from collections.abc import Collection
from typing import NamedTuple

import numpy as np
import sympy as sp

from replicatk.codegen.statics.functions import RowFunction
from replicatk.language.measures import derivative
from replicatk.replica.entries import MAX_COMBINATIONS, by_kind
from replicatk.replica.theory import Theory
from replicatk.semantics.channels import Entry
from replicatk.solvers.saddle.site_energy import SiteEnergy, energy_code

# With fewer nodes than this, even spacing no longer gives the low moments of a Gaussian.
FEW_NODES = 20
# So many terms of the traces are taken at a time. Their arrays then stay in the processor's cache.
_CACHED = 2**16


class SiteTable(NamedTuple):
    """A column's disorder is a frozen part and a tilted part, and the second of these runs faster."""

    # The function of each average, with the axes (value of the spin, average, column).
    functions: np.ndarray
    # The values of the spin, and their weights in Z.
    spins: np.ndarray
    prior: np.ndarray
    # The probability of each frozen part, and that of each tilted part before the tilt.
    frozen: np.ndarray
    tilted: np.ndarray
    # False if some Gaussian entry stands in it as a finite list of values.
    is_exact: bool

    @property
    def law(self) -> np.ndarray:
        return self.frozen[:, None] * self.tilted

    @property
    def size(self) -> int:
        """The number of terms in a trace over the spin and the disorder."""
        return self.functions[:, 0].size


@functools.lru_cache(maxsize=64)
def gaussian_nodes(count: int, reach: float) -> tuple[np.ndarray, np.ndarray]:
    """Values and probabilities for a standard Gaussian. Even spacing converges fastest where a spin turns sharply."""
    if count < FEW_NODES:
        nodes, weights = np.polynomial.hermite_e.hermegauss(count)
    else:
        nodes = reach * ((2 * np.arange(count) + 1) / count - 1)
        weights = np.exp(-(nodes**2) / 2)
    return nodes, weights / weights.sum()


@functools.lru_cache(maxsize=64)
def entries_of(theory: Theory) -> tuple[list[Entry], list[Entry]]:
    """The tilted and the frozen entries that stand in some average."""
    used = sp.Tuple(*energy_code(theory).functions).free_symbols
    return by_kind(entry for entry in theory.hamiltonian.sites.disorder if entry in used)


@functools.lru_cache(maxsize=64)
def _table_code(theory: Theory) -> tuple[RowFunction, RowFunction]:
    """For the values of the spin and then of each entry, each with its weight; and for the functions."""
    spin, code, (tilted, frozen) = theory.hamiltonian.sites.variable, energy_code(theory), entries_of(theory)
    outcomes = [*(spin.outcomes or [(-1, 1), (1, 1)]), *(pair for entry in frozen + tilted for pair in entry.outcomes)]
    listing = RowFunction.of(code.parameters, [x for pair in outcomes for x in pair])
    return listing, RowFunction.of([spin, *frozen, *tilted, *code.parameters], code.functions)


@functools.lru_cache(maxsize=256)
def _averages_with(theory: Theory, entry: Entry) -> tuple[list[int], bool]:
    """The averages in which it stands, and whether they are all linear in it."""
    functions = {k: function for k, function in enumerate(energy_code(theory).functions) if function.has(entry)}
    return list(functions), not any(derivative(x, entry).has(entry) for x in functions.values())


def _is_idle(energy: SiteEnergy, entry: Entry) -> bool:
    """Whether it stands only in averages that are linear in it, and on which the parameters put no field."""
    averages, are_linear = _averages_with(energy.theory, entry)
    return are_linear and not energy.acts[averages].any()


def site_table(energy: SiteEnergy, nodes: int, reach: float, left_out: Collection[Entry] = ()) -> SiteTable | None:
    """With up to this many nodes for a Gaussian entry, or None if even two make it too large. A sphere gets s = ±1.

    The Gaussian entries that are `left_out` are 0.
    """
    tilted, frozen = entries_of(energy.theory)
    lengths = [len(entry.values) for entry in frozen + tilted]
    # Two nodes give the mean of a linear function, which is all that an entry without any effect is needed for.
    counts = [
        length or (1 if entry in left_out else 2 if _is_idle(energy, entry) else 0)
        for length, entry in zip(lengths, frozen + tilted, strict=True)
    ]
    if gaussians := counts.count(0):
        room = MAX_COMBINATIONS / np.prod([count or 1 for count in counts], dtype=float)
        nodes = min(nodes, int(room ** (1 / gaussians) + 1e-9))
    if nodes < 2 or np.prod([count or nodes for count in counts], dtype=float) > MAX_COMBINATIONS:
        return None
    listing, code = _table_code(energy.theory)
    lengths = [len(energy.theory.hamiltonian.sites.variable.values) or 2, *lengths]
    laws = np.split(listing.at(energy.p).reshape(-1, 2), np.cumsum(lengths)[:-1])
    (spins, prior), *lists = (law[law[:, 1] > 0].T for law in laws)
    values, probabilities = [], []
    for listed, count in zip(lists, counts, strict=True):
        own, weights = listed if listed.size else gaussian_nodes(count or nodes, reach)
        values.append(own)
        probabilities.append(weights / weights.sum())
    grid = np.stack(np.meshgrid(spins, *values, indexing="ij"), axis=-1).reshape(-1, len(values) + 1)
    functions = code(np.column_stack([grid, np.tile(energy.p, (len(grid), 1))]))
    return SiteTable(
        functions=np.ascontiguousarray(functions.reshape(len(spins), -1, energy.size).swapaxes(1, 2)),
        spins=spins,
        prior=prior,
        frozen=functools.reduce(np.multiply.outer, probabilities[: len(frozen)], np.ones(1)).ravel(),
        tilted=functools.reduce(np.multiply.outer, probabilities[len(frozen) :], np.ones(1)).ravel(),
        is_exact=not (gaussians or left_out),
    )


def thermal(exponents: np.ndarray, temperature: np.ndarray | float, prior: np.ndarray) -> tuple[np.ndarray, np.ndarray]:
    """ψ = T ln Σ prior · exp(exponent/T) over the first axis, and the probability of each term."""
    top = exponents.max(axis=0)
    weights = np.exp((exponents - top) / temperature)
    weights *= prior.reshape(-1, *[1] * top.ndim)
    total = weights.sum(axis=0)
    weights /= total
    return top + temperature * np.log(total), weights


def tilted_by(law: np.ndarray, psi: np.ndarray, tilt: np.ndarray | float) -> tuple[np.ndarray, np.ndarray]:
    """(1/y) ln E exp(y ψ) and the tilted law, for y ≠ 0. The last two axes are the frozen and the tilted disorder."""
    frozen = law.sum(axis=-1, keepdims=True)
    logs = tilt * psi
    top = logs.max(axis=-1, keepdims=True)
    weights = law * np.exp(logs - top)
    mean = weights.sum(axis=-1, keepdims=True) / frozen
    # The plain logarithm cancels as y → 0.
    excess = (law * np.expm1(logs - top)).sum(axis=-1, keepdims=True) / frozen
    log_mean = np.where(mean > 0.5, np.log1p(np.maximum(excess, -0.5)), np.log(mean))
    return (frozen * (top + log_mean) / tilt).sum(axis=(-2, -1)), weights / mean


class SiteResponse(NamedTuple):
    """A row for each set of fields: Ψ, which is convex in them, its slopes, and the mean of ⟨s⟩²."""

    psi: np.ndarray
    averages: np.ndarray
    overlap: np.ndarray


class ListedSites:
    """Several ensembles of sites, each with a `label`: its law of the disorder, its noise and its temperature.

    The noise is a Gaussian field with that deviation. It stands for the other spins, which act through the couplings.
    For n > 0 the law is tilted.
    """

    # The noise takes this many values, up to this many deviations.
    _NOISE = (24, 4.2)

    def __init__(self, table: SiteTable, laws: np.ndarray, noise: np.ndarray, temperature: float, n: float = 0) -> None:
        nodes, weights = gaussian_nodes(*self._NOISE) if noise.any() else (np.zeros(1), np.ones(1))
        self.spins, self.prior, self.noise, self.n = table.spins, table.prior, noise, n
        self.functions = np.repeat(table.functions, len(nodes), axis=2)
        self.laws = (laws[..., None] * weights).reshape(*laws.shape[:2], -1)
        self._nodes = np.tile(nodes, table.functions.shape[2])
        # Any colder, and each value of the noise would make a step of its own.
        self.temperatures = np.maximum(temperature, 0.2 * noise * np.abs(table.spins).max())
        self.size = self.functions[:, 0].size

    def ranges(self) -> tuple[np.ndarray, np.ndarray]:
        """The lowest and the highest value that each average can take in any ensemble."""
        low, high = self.functions.min(axis=0), self.functions.max(axis=0)
        if self.n:
            return low.min(axis=1), high.max(axis=1)
        laws = self.laws.reshape(len(self.laws), -1)
        return (laws @ low.T).min(axis=0), (laws @ high.T).max(axis=0)

    def traces(self, label: np.ndarray, fields: np.ndarray) -> tuple[np.ndarray, np.ndarray]:
        """ψ for each row and column, and the probability of each value of the spin there."""
        exponents = fields @ self.functions
        if self.noise.any():
            exponents += self.spins[:, None, None] * (self.noise[label, None] * self._nodes)
        return thermal(exponents, self.temperatures[label, None], self.prior)

    def respond(self, label: np.ndarray, fields: np.ndarray) -> SiteResponse:
        rows = max(1, _CACHED // self.size)
        parts = [self._respond(label[k : k + rows], fields[k : k + rows]) for k in range(0, len(label) or 1, rows)]
        return SiteResponse(*map(np.concatenate, zip(*parts, strict=True)))

    def _respond(self, label: np.ndarray, fields: np.ndarray) -> SiteResponse:
        psi, probabilities = self.traces(label, fields)
        law = self.laws[label]
        if self.n:
            total, law = tilted_by(law, psi.reshape(law.shape), self.n / self.temperatures[label, None, None])
        law = law.reshape(psi.shape)
        averages = ((probabilities * law) @ self.functions.swapaxes(1, 2)).sum(axis=0)
        spin = (self.spins @ probabilities.reshape(len(self.spins), -1)).reshape(psi.shape)
        return SiteResponse(total if self.n else (law * psi).sum(axis=1), averages, (law * spin**2).sum(axis=1))


class SphericalSites(ListedSites):
    """Spins on the sphere, with each function replaced by the straight line through its values at s = ±1. No tilt."""

    # Only the variance of the noise counts.
    _NOISE = (2, 1.0)

    def __init__(self, table: SiteTable, laws: np.ndarray, noise: np.ndarray, temperature: float, n: float = 0) -> None:
        super().__init__(table, laws, noise, temperature)
        self.temperatures, self.laws = np.full(len(noise), temperature), self.laws.reshape(len(laws), -1)
        below, above = self.functions
        self._slopes, self._offsets = (above - below) / 2, self.laws @ (above + below).T / 2

    def ranges(self) -> tuple[np.ndarray, np.ndarray]:
        reach = np.sqrt(self.laws @ self._slopes.T**2)
        return (self._offsets - reach).min(axis=0), (self._offsets + reach).max(axis=0)

    def respond(self, label: np.ndarray, fields: np.ndarray) -> SiteResponse:
        local, temperature = fields @ self._slopes + self.noise[label, None] * self._nodes, self.temperatures[label]
        square = (self.laws[label] * local**2).sum(axis=1)
        # A spin has the mean local/μ and the variance T/μ, and μ makes its mean square 1.
        mu = (temperature + np.sqrt(temperature**2 + 4 * square)) / 2
        psi = (square / mu + mu - temperature * np.log(mu)) / 2 + (fields * self._offsets[label]).sum(axis=1)
        averages = self._offsets[label] + (self.laws[label] * local) @ self._slopes.T / mu[:, None]
        return SiteResponse(psi, averages, square / mu**2)
