"""Sums over all states, for a batch of samples: by Gray code, or for a quadratic Hamiltonian by product tables."""

import functools
import itertools
from typing import NamedTuple

import numpy as np

from replicatk.runtime.interrupts import stop_if_cancelled
from replicatk.simulation.equilibrium.system import System

# The states of one walk along the Gray code, and those that are held at once.
_WALK, _CHUNK = 2**10, 2**16
# Below this many states the walk is the faster.
_SMALL = 2**9
# The rows of a product of tables between two looks for Ctrl-C.
_ROWS = 512
# A scaled Z below this may have lost terms to underflow.
_TINY = 1e-200


class Traces(NamedTuple):
    """For each sample. One without any allowed state has ln Z = −∞, and zeros for the rest."""

    log_z: np.ndarray
    energy: np.ndarray
    # ⟨sᵢ⟩ and ⟨sᵢsⱼ⟩.
    means: np.ndarray
    pairs: np.ndarray


def uses_tables(system: System) -> bool:
    return system.terms.is_quadratic and system.size >= 3 and len(system.values) ** system.size > _SMALL


def batch_size(system: System) -> int:
    states = len(system.values) ** system.size
    held = 8 * states ** (2 / 3) if uses_tables(system) else states
    return int(max(1, 4 * _CHUNK // (held + system.footprint + 2 * system.size**2)))


def cost(system: System) -> float:
    """Of one sample: a rough figure in nanoseconds."""
    states, overhead = len(system.values) ** system.size, 500 + 20 * system.footprint
    if uses_tables(system):
        return overhead + 40 * states ** (2 / 3) + 0.1 * states + 20 * system.size**3
    return overhead + states * (system.sweep_cost / system.size - 15)


def traces(system: System, parts: tuple[np.ndarray, ...]) -> Traces:
    """`parts` is the laid-out disorder of the batch."""
    if not uses_tables(system):
        return by_gray_code(system, parts)
    found, is_safe = by_tables(system, parts)
    if not is_safe.all():
        for array, mended in zip(found, by_gray_code(system, tuple(part[~is_safe] for part in parts)), strict=True):
            array[~is_safe] = mended
    return found


def _digits(numbers: np.ndarray, base: int, places: int) -> np.ndarray:
    return numbers[:, None] // base ** np.arange(places) % base


@functools.cache
def _gray_code(base: int, places: int) -> tuple[np.ndarray, np.ndarray]:
    """All strings of digits in an order in which one digit changes at a time, and the place that does."""
    numbers = np.arange(base**places)
    digits = _digits(numbers, base, places)
    is_reflected = numbers[:, None] // base ** np.arange(1, places + 1) % 2 == 1
    code = np.where(is_reflected, base - 1 - digits, digits)
    return code, np.append(0, np.abs(np.diff(code, axis=0)).argmax(axis=1))


def by_gray_code(system: System, parts: tuple[np.ndarray, ...]) -> Traces:
    size, values, count, beta = system.size, system.values, len(parts[0]), 1 / system.problem.temperature
    base = len(values)
    inner = max(places for places in range(1, size + 1) if places == 1 or base**places <= _WALK)
    code, moved = _gray_code(base, inner)
    walked, rows, step = values[code], base ** (size - inner), max(1, _CHUNK // len(code))
    arrivals = walked[np.arange(len(code)), moved]
    model, state = system.model(*(part[0] for part in parts)), np.zeros((1, system.state_width))

    # The prior acts as the energy −T ln(weight), which is taken off the mean energy again.
    penalties = -system.log_prior / beta
    walked_penalty, penalty = penalties[code].sum(axis=1), np.zeros(count)

    # All sums are relative to the weight of the lowest energy so far. The moments have a last index for the number 1.
    lowest, excess = np.full(count, np.inf), np.zeros(count)
    moments, marginal = np.zeros((count, size + 1, size + 1)), np.zeros((count, len(code)))
    for first in range(0, rows, step):
        digits = _digits(np.arange(first, min(first + step, rows)), base, size - inner)
        fixed, fixed_penalty = values[digits], penalties[digits].sum(axis=1)
        energies = np.empty((count, len(fixed), len(code)))
        system.call("gray", "walk", model, *parts, state, fixed, moved, arrivals, np.empty(len(code)), energies)
        if penalties.any():
            energies += fixed_penalty[:, None] + walked_penalty
        least = energies.min(axis=(1, 2))
        system.check(not np.isnan(least).any() and (least > -np.inf).all())
        before, lowest = lowest, np.minimum(lowest, least)
        level = np.where(np.isfinite(lowest), lowest, 0)
        drop = np.where(np.isfinite(before), before - level, 0)
        shrink = np.exp(-beta * drop)
        excess = shrink * (excess + drop * moments[:, -1, -1])
        moments *= shrink[:, None, None]
        marginal *= shrink[:, None]

        energies -= level[:, None, None]
        np.minimum(energies, 1e3 / beta, out=energies)  # which has the weight 0, as has infinity
        weights = np.exp(-beta * energies)
        excess += np.einsum("srk,srk->s", weights, energies)
        outer = np.column_stack([fixed, np.ones(len(fixed))])
        by_row = weights.sum(axis=2)
        marginal += weights.sum(axis=1)
        penalty = shrink * penalty + by_row @ fixed_penalty
        moments[:, inner:, inner:] += outer.T @ (by_row[:, :, None] * outer)
        moments[:, inner:, :inner] += outer.T @ (weights.reshape(-1, len(code)) @ walked).reshape(count, -1, inner)
    products = (walked[:, :, None] * walked[:, None, :]).reshape(len(code), -1)
    moments[:, :inner, :inner] = (marginal @ products).reshape(count, inner, inner)
    moments[:, :inner, inner:] = moments[:, inner:, :inner].mT

    z = np.where(np.isfinite(lowest), moments[:, -1, -1], 1)
    moments /= z[:, None, None]
    energy = level + (excess - penalty - marginal @ walked_penalty) / z
    return Traces(np.log(z) - beta * lowest, energy, moments[:, -1, :-1], moments[:, :-1, :-1])


def by_tables(system: System, parts: tuple[np.ndarray, ...]) -> tuple[Traces, np.ndarray]:
    """With the spins in three groups, Z = Σ W_ab W_bc W_ca: a product of matrices, with no exponential per state.

    Each table is scaled by its largest entry. Also returns the samples in which Z then stays clear of underflow.
    """
    size, values, count, beta = system.size, system.values, len(parts[0]), 1 / system.problem.temperature
    constant, singles, couplings = np.zeros(count), np.zeros((count, size, len(values))), np.zeros((count, size, size))
    model, state = system.model(*(part[0] for part in parts)), np.zeros((1, system.state_width))
    system.call("gray", "probe", model, *parts, state, constant, singles, couplings)
    system.check(np.isfinite(singles).all() and np.isfinite(constant).all())
    couplings += couplings.mT
    penalties = -system.log_prior / beta  # as in `by_gray_code`
    singles += penalties

    groups = [slice(*ends) for ends in itertools.pairwise(np.linspace(0, size, 4).round().astype(int))]
    sites = [np.arange(size)[group] for group in groups]
    digits = [_digits(np.arange(len(values) ** len(own)), len(values), len(own)) for own in sites]
    spins = [values[own] for own in digits]
    # Measured from the middle of their values, the spins leave no large terms that cancel between the tables.
    middle = values.mean()
    offset, fields = middle - values[0], couplings.sum(axis=2)
    singles += offset * fields[:, :, None] * (values - middle)
    constant += offset**2 * fields.sum(axis=1) / 2
    energies, tables = [], []
    for a, b in ((0, 1), (1, 2), (2, 0)):  # the table of a and b also holds all that is within a
        here, there = spins[a] - middle, spins[b] - middle
        within = singles[:, sites[a], digits[a]].sum(axis=2)
        within += (here @ couplings[:, groups[a], groups[a]] * here).sum(axis=2) / 2
        energy = here @ couplings[:, groups[a], groups[b]] @ there.T
        energy += within[:, :, None]
        least = energy.min(axis=(1, 2))
        energy -= least[:, None, None]
        constant += least
        energies.append(energy)
        tables.append(np.exp(-beta * energy))

    means, pairs, mean_energy = np.empty((count, size)), np.empty((count, size, size)), constant.copy()
    for a, b, c in ((0, 1, 2), (1, 2, 0), (2, 0, 1)):
        joint = np.empty_like(tables[a])
        for first in range(0, joint.shape[1], _ROWS):
            np.matmul(tables[c].mT[:, first : first + _ROWS], tables[b].mT, out=joint[:, first : first + _ROWS])
            stop_if_cancelled()
        joint *= tables[a]
        marginal = joint.sum(axis=2)
        z = np.maximum(marginal.sum(axis=1), _TINY)
        mean_energy += np.einsum("sab,sab->s", joint, energies[a]) / z
        marginal /= z[:, None]
        mean_energy -= marginal @ penalties[digits[a]].sum(axis=1)
        means[:, groups[a]] = marginal @ spins[a]
        pairs[:, groups[a], groups[a]] = spins[a].T @ (marginal[:, :, None] * spins[a])
        pairs[:, groups[a], groups[b]] = spins[a].T @ joint @ spins[b] / z[:, None, None]
        pairs[:, groups[b], groups[a]] = pairs[:, groups[a], groups[b]].mT
    return Traces(np.log(z) - beta * constant, mean_energy, means, pairs), z > _TINY
