"""Sums over one variable of each of a few replicas, which are coupled in pairs."""

import itertools
import math
from collections.abc import Sequence
from typing import NamedTuple

import numpy as np

from replicatk.verify.subject import NotApplicable

# An array of so many terms takes 320 MB. Blocks are joined with several arrays at once, so they get fewer.
MAX_TERMS, _MAX_TERMS_IN_BLOCKS = 4 * 10**7, 10**7
# Fewer points than this are the listed values of a spin.
_FEW_POINTS = 10
# What rounding leaves between the weights of like replicas, between like couplings, and between equal sums of spins.
_SAME_WEIGHT, _SAME_COUPLING, _SAME_SUM = 1e-13, 1e-12, 1e-11


class ExplicitTrace(NamedTuple):
    """The logarithm of a trace, the law of each replica's variable, and the matrix ⟨x_a x_b⟩."""

    log: np.ndarray
    laws: np.ndarray
    moments: np.ndarray


def traced(points: np.ndarray, log_weights: np.ndarray, couplings: np.ndarray) -> ExplicitTrace:
    """Σ Π_a weight_a(x_a) Π_(a<b) exp(coupling_ab x_a x_b). The weights have the axes (disorder, replica, point).

    Each field of the result keeps the axis of the disorder.
    """
    size = len(couplings)
    if _have_few_sums(points) and _is_a_tree(log_weights, couplings):
        return _in_blocks(points, log_weights[:, 0], couplings)
    # Three triples hold every pair of four replicas. The fourth one is summed in a product of matrices.
    groups = [(0, 1, 2), (0, 1, 3), (0, 2, 3)] if size == 4 else [tuple(range(size))]
    if len(log_weights) * len(points) ** len(groups[0]) > MAX_TERMS:
        raise NotApplicable(f"{size} replicas and the disorder at a site take over {MAX_TERMS} terms")
    tops = log_weights.max(axis=2)
    weights = np.exp(log_weights - tops[..., None])
    kernels = np.exp(couplings[..., None, None] * np.outer(points, points))
    laws, moments = np.empty_like(weights), np.empty((len(weights), size, size))
    for group in groups:
        joint = _joint(weights, kernels, group)
        for a, b in itertools.combinations(group, 2):
            pair = joint.sum(axis=tuple(1 + k for k, c in enumerate(group) if c not in (a, b)))
            laws[:, a], laws[:, b] = pair.sum(axis=2), pair.sum(axis=1)
            moments[:, a, b] = moments[:, b, a] = pair @ points @ points
    moments[:, range(size), range(size)] = laws @ points**2
    totals = laws[:, 0].sum(axis=1)
    return ExplicitTrace(
        np.log(totals) + tops.sum(axis=1), laws / totals[:, None, None], moments / totals[:, None, None]
    )


def _joint(weights: np.ndarray, kernels: np.ndarray, group: Sequence[int]) -> np.ndarray:
    """The weight with an axis for the disorder and one for each replica of the group."""

    def along(array: np.ndarray, *replicas: int) -> np.ndarray:
        return array.reshape(-1, *(weights.shape[2] if a in replicas else 1 for a in group))

    pairs = math.prod(along(kernels[a, b], a, b) for a, b in itertools.combinations(group, 2))
    joint = np.asarray(pairs * math.prod(along(weights[:, a], a) for a in group))
    for other in set(range(len(kernels))) - set(group):
        a, b, c = group
        joint *= (kernels[a, other][:, None] * kernels[b, other] * weights[:, other, None, None]) @ kernels[other, c]
    return joint


def _have_few_sums(points: np.ndarray) -> bool:
    """Listed spins do, and so do points that are evenly spaced. The nodes of panels do not."""
    return len(points) < _FEW_POINTS or np.allclose(np.diff(points), points[1] - points[0])


def _levels(size: int) -> np.ndarray:
    """For each pair of replicas, how many times blocks are joined in pairs until one holds them both."""
    labels = np.arange(size)
    return np.frexp(labels[:, None] ^ labels)[1]


def _is_a_tree(log_weights: np.ndarray, couplings: np.ndarray) -> bool:
    """Whether more than two replicas are alike, and their couplings those of blocks of 2, 4, 8 and so on."""
    size = len(couplings)
    is_power_of_two = size.bit_count() == 1
    if size < 4 or not is_power_of_two:
        return False
    if not np.allclose(log_weights, log_weights[:, :1], rtol=_SAME_WEIGHT, atol=_SAME_WEIGHT):
        return False
    by_level = couplings[0, [0, *2 ** np.arange(size.bit_length() - 1)]]
    return np.allclose(couplings, by_level[_levels(size)], rtol=0, atol=_SAME_COUPLING * np.abs(couplings).max())


def _in_blocks(points: np.ndarray, log_weights: np.ndarray, couplings: np.ndarray) -> ExplicitTrace:
    """Two blocks are coupled only through the sum of the variables in each, so the terms with one sum are added up."""
    size, sums, joins = len(couplings), points, []
    for coupling in couplings[0, 2 ** np.arange(size.bit_length() - 1)]:
        if len(log_weights) * len(sums) ** 2 > _MAX_TERMS_IN_BLOCKS:
            raise NotApplicable(f"{size} replicas and the disorder at a site take over {_MAX_TERMS_IN_BLOCKS} terms")
        joint = log_weights[:, :, None] + log_weights[:, None] + coupling * np.outer(sums, sums)
        both = np.add.outer(sums, sums).ravel()
        order = np.argsort(both, kind="stable")  # it merges the rows, which are in order already
        is_new = np.diff(both[order], prepend=-np.inf) > _SAME_SUM * np.abs(sums).max()
        log_weights = np.logaddexp.reduceat(joint.reshape(len(joint), -1)[:, order], np.flatnonzero(is_new), axis=1)
        places = np.empty(joint.shape[1:], dtype=int)
        places.reshape(-1)[order] = np.cumsum(is_new) - 1
        # The law of the two sums, given that of the joined block.
        joins.append((sums, np.nan_to_num(np.exp(joint - log_weights[:, places])), places))
        sums = both[order][is_new]

    log = np.logaddexp.reduce(log_weights, axis=1)
    law, moments = np.exp(log_weights - log[:, None]), []
    for level, (sums, given, places) in reversed(list(enumerate(joins))):
        pair = given * law[:, places]
        law = pair.sum(axis=2)
        moments.append(pair @ sums @ sums / 4**level)
    by_level = np.column_stack([law @ points**2, *moments[::-1]])
    return ExplicitTrace(log, np.repeat(law[:, None], size, axis=1), by_level[:, _levels(size)])
