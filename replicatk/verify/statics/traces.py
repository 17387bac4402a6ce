"""Sums over one variable of each of a few replicas, which are coupled in pairs."""

import itertools
import math
from collections.abc import Sequence
from typing import Any, NamedTuple

import numpy as np

from replicatk.verify.subject import NotApplicable

MAX_TERMS = 4 * 10**7


class Trace(NamedTuple):
    """The logarithm of a trace, the law of each replica's variable, and the matrix ⟨x_a x_b⟩."""

    log: Any
    laws: np.ndarray
    moments: np.ndarray


def traced(points: np.ndarray, log_weights: np.ndarray, couplings: np.ndarray) -> Trace:
    """Σ Π_a weight_a(x_a) Π_(a<b) exp(coupling_ab x_a x_b). The weights have the axes (disorder, replica, point).

    Each field of the result keeps the axis of the disorder.
    """
    size = len(couplings)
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
    return Trace(np.log(totals) + tops.sum(axis=1), laws / totals[:, None, None], moments / totals[:, None, None])


def _joint(weights: np.ndarray, kernels: np.ndarray, group: Sequence[int]) -> np.ndarray:
    """The weight with an axis for the disorder and one for each replica of the group."""

    def along(array: np.ndarray, *replicas: int) -> np.ndarray:
        return array.reshape(-1, *(weights.shape[2] if a in replicas else 1 for a in group))

    joint: Any = math.prod(along(kernels[a, b], a, b) for a, b in itertools.combinations(group, 2))
    joint = joint * math.prod(along(weights[:, a], a) for a in group)
    for other in set(range(len(kernels))) - set(group):
        a, b, c = group
        joint *= (kernels[a, other][:, None] * kernels[b, other] * weights[:, other, None, None]) @ kernels[other, c]
    return joint
