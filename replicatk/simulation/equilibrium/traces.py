"""Sums over all states, for a batch of samples: by Gray code, or for a pairwise Hamiltonian by product tables."""

import math
from typing import NamedTuple

import numpy as np

from replicatk.codegen.backends import Backend, backend_named
from replicatk.runtime.device import free_device_memory
from replicatk.runtime.interrupts import stop_if_cancelled
from replicatk.simulation.equilibrium import observables
from replicatk.simulation.equilibrium.launching import on_cpu, on_gpu
from replicatk.simulation.equilibrium.listing import Listing, StateWalk
from replicatk.simulation.equilibrium.system import Arrays, SampledSystem

# The states that are held at once. An observable needs room for all spins and projections of each.
_CHUNK, _OBSERVED_CHUNK = 2**16, 2**13
# A GPU needs some 65,000 walks at once. A batch holds four chunks, each in up to four arrays of doubles.
_GPU_CHUNK, _BYTES_OF_A_STATE = 2**26, 160
# The numbers that a batch keeps on the host for the disorder and the moments of its samples.
_MOST_ON_HOST = 2**23
# Below this many states the walk is the faster.
_SMALL = 2**9
# The rows of a product of tables between two looks for Ctrl-C.
_ROWS = 512
# A scaled Z below this may have lost terms to underflow.
_TINY = 1e-200

# The matrices, tables and sites of a batch.
Parts = tuple[np.ndarray, ...]


class Traces(NamedTuple):
    """For each sample. One without any allowed state has ln Z = −∞, and zeros for the rest."""

    log_z: np.ndarray
    energy: np.ndarray
    # The thermal averages of the features `Listing.moments`, and of their products.
    means: np.ndarray
    pairs: np.ndarray
    # Those of the user's observables, along a last axis.
    observed: np.ndarray


def uses_tables(listing: Listing) -> bool:
    system = listing.system
    return (
        system.terms.is_pairwise and not system.problem.observed and len(listing.bases) >= 3 and listing.count > _SMALL
    )


def _chunk(system: SampledSystem) -> int:
    if system.problem.observed:
        return _OBSERVED_CHUNK
    if system.is_on_gpu:
        return max(_CHUNK, min(_GPU_CHUNK, free_device_memory() // _BYTES_OF_A_STATE))
    return _CHUNK


def batch_size(listing: Listing) -> int:
    system = listing.system
    held = 8 * listing.count ** (2 / 3) if uses_tables(listing) else listing.count
    on_host = system.footprint + 2 * len(listing.moments.sites) ** 2
    return int(max(1, min(4 * _chunk(system) // (held + on_host), _MOST_ON_HOST // on_host)))


def cost(listing: Listing) -> float:
    """Of one sample: a rough figure in nanoseconds."""
    system, states = listing.system, listing.count
    overhead = 500 + 20 * system.footprint
    if uses_tables(listing):
        return overhead + 40 * states ** (2 / 3) + 0.1 * states + 20 * len(listing.basis.sites) ** 3
    observing = 2 * len(system.problem.observed) * (system.layout.spin_count + 2 * system.layout.width)
    return overhead + states * (system.move_cost - 15 + 60 / system.size + observing)


def traces(listing: Listing, arrays: Arrays, parts: Parts) -> Traces:
    """`parts` is the laid-out disorder of the batch."""
    if not uses_tables(listing):
        return by_gray_code(listing, arrays, parts)
    found, is_safe = by_tables(listing, parts)
    if not is_safe.all():
        mended = by_gray_code(listing, {}, tuple(part[~is_safe] for part in parts))
        for array, own in zip(found, mended, strict=True):
            array[~is_safe] = own
    return found


def _energies(system: SampledSystem, parts: Parts, starts: np.ndarray, walk: StateWalk, backend: Backend) -> np.ndarray:
    """By sample, start and step. They are computed and stay on this backend."""
    model, xp, count = system.model(*(part[0] for part in parts)), backend.xp, len(parts[0])
    states = xp.zeros((count, len(starts), system.layout.state_width))
    within, energies = xp.zeros((count, len(walk.arrivals))), xp.empty((count, len(starts), len(walk.arrivals)))
    arguments = *parts, states, np.ascontiguousarray(starts), *walk, within, energies
    task = system.calling("walk", model, *arguments, threads=count * len(starts))
    (on_gpu if backend.name == "cupy" else on_cpu).finished(task)
    return energies


def by_gray_code(listing: Listing, arrays: Arrays, parts: Parts) -> Traces:
    """The first sites walk along a Gray code, once for each state of the others.

    Arrays with an entry for each state stay on the backend, and only their sums come to the host.
    """
    system, count, beta = listing.system, len(parts[0]), 1 / listing.system.problem.temperature
    xp, to_host = system.backend.xp, system.backend.to_host
    inner, code, walk = listing.gray
    others, walked = slice(inner.stop, len(listing.bases)), listing.moments.at(code, inner)
    rows, step = math.prod(listing.bases[others]), max(1, _chunk(system) // len(code))
    size, split = len(listing.moments.sites), walked.shape[1]
    # The penalties of the prior are taken off the mean energy again.
    walked_penalty, penalty = listing.penalty(code, inner), np.zeros(count)

    # All sums are relative to the weight of the lowest energy so far. The moments have a last index for the number 1.
    lowest, excess, observed = np.full(count, np.inf), np.zeros(count), np.zeros((count, len(system.problem.observed)))
    moments, marginal = np.zeros((count, size + 1, size + 1)), np.zeros((count, len(code)))
    for first in range(0, rows, step):
        digits = listing.digits(np.arange(first, min(first + step, rows)), others)
        starts, fixed_penalty = listing.spins(digits, others), listing.penalty(digits, others)
        energies = _energies(system, parts, starts, walk, system.backend)
        if listing.penalties.any():
            energies += xp.asarray(fixed_penalty[:, None]) + xp.asarray(walked_penalty)
        least = to_host(energies.min(axis=(1, 2)))
        system.check(not np.isnan(least).any() and (least > -np.inf).all())
        before, lowest = lowest, np.minimum(lowest, least)
        level = np.where(np.isfinite(lowest), lowest, 0)
        drop = np.where(np.isfinite(before), before - level, 0)
        shrink = np.exp(-beta * drop)
        excess = shrink * (excess + drop * moments[:, -1, -1])
        moments *= shrink[:, None, None]
        marginal *= shrink[:, None]

        energies -= xp.asarray(level[:, None, None])
        xp.minimum(energies, 1e3 / beta, out=energies)  # which has the weight 0, as has infinity
        weights = xp.exp(-beta * energies)
        excess += to_host(xp.einsum("srk,srk->s", weights, energies))
        outer = xp.asarray(np.column_stack([listing.moments.at(digits, others), np.ones(len(digits))]))
        by_row, by_feature = weights.sum(axis=2), weights.reshape(-1, len(code)) @ xp.asarray(walked)
        marginal += to_host(weights.sum(axis=1))
        penalty = shrink * penalty + to_host(by_row) @ fixed_penalty
        moments[:, split:, split:] += to_host(outer.T @ (by_row[:, :, None] * outer))
        moments[:, split:, :split] += to_host(outer.T @ by_feature.reshape(count, -1, split))
        if system.problem.observed:
            observed = shrink[:, None] * observed + _weighted_observables(listing, arrays, digits, to_host(weights))
    products = (walked[:, :, None] * walked[:, None, :]).reshape(len(code), -1)
    moments[:, :split, :split] = (marginal @ products).reshape(count, split, split)
    moments[:, :split, split:] = moments[:, split:, :split].mT

    z = np.where(np.isfinite(lowest), moments[:, -1, -1], 1)
    moments /= z[:, None, None]
    energy = level + (excess - penalty - marginal @ walked_penalty) / z
    return Traces(np.log(z) - beta * lowest, energy, moments[:, -1, :-1], moments[:, :-1, :-1], observed / z[:, None])


def _weighted_observables(listing: Listing, arrays: Arrays, outer: np.ndarray, weights: np.ndarray) -> np.ndarray:
    """Their sums with these weights, over the walks from the states with the `outer` digits."""
    code = listing.gray[1]
    digits = np.column_stack([np.tile(code, (len(outer), 1)), outer.repeat(len(code), axis=0)])
    batch = {symbol: array[:, None] for symbol, array in arrays.items()}
    found = observables.asked(listing.system, batch, listing.values.configuration(digits))
    weights = weights.reshape(len(weights), -1)
    # A state that is forbidden need not give an observable any value.
    return np.transpose([(weights * np.where(weights > 0, values, 0)).sum(axis=1) for values in found.values()])


def _pairwise_energy(listing: Listing, parts: Parts) -> tuple[np.ndarray, np.ndarray, np.ndarray]:
    """H = constant + Σᵢ singles[i, digitᵢ] + ψ·couplings ψ/2, where ψ is `Listing.basis`."""
    probes, count, size = listing.probes, len(parts[0]), len(listing.basis.sites)
    start = listing.spins(np.zeros((1, 0), dtype=int), slice(0, 0))
    energies = _energies(listing.system, parts, start, probes.walk, backend_named("numba"))[:, 0]
    listing.system.check(np.isfinite(energies).all())
    singles, couplings = np.zeros((count, *listing.penalties.shape)), np.zeros((count, size, size))
    site, digit, before, after = probes.singles
    singles[:, site, digit] = energies[:, after] - energies[:, before]
    first, site, digit, second, before, after = probes.pairs
    couplings[:, first, second] = energies[:, after] - energies[:, before] - singles[:, site, digit]
    return energies[:, 0].copy(), singles, couplings + couplings.mT


def by_tables(listing: Listing, parts: Parts) -> tuple[Traces, np.ndarray]:
    """With the sites in three groups, Z = Σ W_ab W_bc W_ca: a product of matrices, with no exponential per state.

    Each table is scaled by its largest entry. Also returns the samples in which Z then stays clear of underflow.
    The tables stay on the backend.
    """
    xp, to_host = listing.system.backend.xp, listing.system.backend.to_host
    count, beta, thirds = len(parts[0]), 1 / listing.system.problem.temperature, listing.thirds
    constant, singles, couplings = _pairwise_energy(listing, parts)
    singles += listing.penalties

    # Measured from their means, the features leave no large terms that cancel between the tables.
    bases = [listing.basis.at(digits, group) for group, digits in thirds]
    middle = np.concatenate([basis.mean(axis=0) for basis in bases])
    bases, ranges = [basis - basis.mean(axis=0) for basis in bases], [listing.basis.within(x) for x, _ in thirds]
    fields = couplings @ middle
    constant += fields @ middle / 2
    energies, tables = [], []
    for a, b in ((0, 1), (1, 2), (2, 0)):  # the table of a and b also holds all that is within a
        (group, digits), here, there = thirds[a], bases[a], bases[b]
        within = singles[:, np.arange(group.start, group.stop), digits].sum(axis=2) + fields[:, ranges[a]] @ here.T
        within += (here @ couplings[:, ranges[a], ranges[a]] * here).sum(axis=2) / 2
        energy = xp.asarray(here @ couplings[:, ranges[a], ranges[b]]) @ xp.asarray(there.T)
        energy += xp.asarray(within[:, :, None])
        least = energy.min(axis=(1, 2))
        energy -= least[:, None, None]
        constant += to_host(least)
        energies.append(energy)
        tables.append(xp.exp(-beta * energy))

    size, groups = len(listing.moments.sites), [listing.moments.within(group) for group, _ in thirds]
    features = [listing.moments.at(digits, group) for group, digits in thirds]
    means, pairs, mean_energy = np.empty((count, size)), np.empty((count, size, size)), constant.copy()
    for a, b, c in ((0, 1, 2), (1, 2, 0), (2, 0, 1)):
        joint, left, right = xp.empty_like(tables[a]), tables[c].swapaxes(1, 2), tables[b].swapaxes(1, 2)
        for first in range(0, joint.shape[1], _ROWS):
            xp.matmul(left[:, first : first + _ROWS], right, out=joint[:, first : first + _ROWS])
            stop_if_cancelled()
        joint *= tables[a]
        marginal = to_host(joint.sum(axis=2))
        z = np.maximum(marginal.sum(axis=1), _TINY)
        mean_energy += to_host(xp.einsum("sab,sab->s", joint, energies[a])) / z
        marginal /= z[:, None]
        mean_energy -= marginal @ listing.penalty(thirds[a][1], thirds[a][0])
        means[:, groups[a]] = marginal @ features[a]
        pairs[:, groups[a], groups[a]] = features[a].T @ (marginal[:, :, None] * features[a])
        pairs[:, groups[a], groups[b]] = features[a].T @ to_host(joint @ xp.asarray(features[b])) / z[:, None, None]
        pairs[:, groups[b], groups[a]] = pairs[:, groups[a], groups[b]].mT
    return Traces(np.log(z) - beta * constant, mean_energy, means, pairs, np.empty((count, 0))), z > _TINY
