"""A first short run, for what the declarations do not tell: how large real spins, their steps and q are."""

import math

import numpy as np

from replicatk.simulation.equilibrium.confinement import check_count
from replicatk.simulation.equilibrium.ladder import ladder_at
from replicatk.simulation.equilibrium.runs import SamplerRun, Stage
from replicatk.simulation.equilibrium.site_values import SiteValues
from replicatk.simulation.equilibrium.structures import Bins
from replicatk.simulation.equilibrium.system import SampledSystem

# The number of that run. Its random stream is apart from all others.
_NUMBER = 2**31
# The most rounds in which the size of real spins is measured. In each it can change by many orders of magnitude.
_ROUNDS = 12
_MAX_BINS, _BINS = 401, 100


def calibrate(system: SampledSystem) -> None:
    terms, vectors = system.terms, system.terms.replicated
    functions = [terms.vectors[vector] for vector in vectors]
    priors = [system.problem.priors[x] for x, spin in terms.spins.items() if any(g.has(spin) for g in functions)]
    norm = _measured(system) if system.has_real_spins else None
    if all(vector.base in terms.spins for vector in vectors) and all(prior.is_spherical for prior in priors):
        system.bins = Bins(_BINS, -1.0, 2 / _BINS)
    elif all(prior.is_discrete for prior in priors) and not any(g.has(*terms.entries) for g in functions):
        system.bins = _lattice(system)
    else:
        # |q| is at most q_diag. The bins leave room for the spread of that, and the outer ones take what lies beyond.
        reach = 1.5 * float(f"{norm or _measured(system) or 1:.2g}")
        system.bins = Bins(_BINS, -reach, 2 * reach / _BINS)


def _measured(system: SampledSystem) -> float:
    """Sets the units and the widths. Returns the largest q_diag."""
    check_count(system)
    run, ladder = SamplerRun(system, _NUMBER, 0), ladder_at(system, [1.0])
    for _ in range(_ROUNDS):
        run.tuned, before = None, dict(system.units)
        records = run.records(ladder, 2, 8)[0][1:]
        for state, spins in system.layout.by_state(run.spins[:, 0]).items():
            if (prior := system.problem.priors[state]).is_unbounded:
                system.units[state] = float(np.sqrt(np.mean((spins - prior.middle) ** 2)))
        if run.tuned is not None:
            system.widths = run.tuned.widths[0]
        if all(abs(np.log(system.units[state] / before[state])) < 0.1 for state in before):
            break
    return float(Stage(records, np.empty(0), {}, np.empty(0)).quantities(system)["q_diag"].max())


def _lattice(system: SampledSystem) -> Bins:
    """Where q lies on a lattice, each bin holds the same number of its points: one, unless N is large."""
    terms, vectors, species = system.terms, system.terms.replicated, np.arange(len(system.layout.sizes))
    images = system.site_terms(np.zeros((len(species), system.layout.width)), species, SiteValues(system).spins)[1]
    own = [np.unique(images[terms.species.index(x.size), :, list(terms.vectors).index(x)]) for x in vectors]
    products = np.unique(np.concatenate([np.outer(x, x).ravel() for x in own]))
    lowest, span = products[0], products[-1] - products[0]
    if not span:  # the weights leave one value
        return Bins(1, lowest - 0.5, 1.0)
    fractions = np.outer(np.arange(1, 65), (products - lowest) / span)
    divisions = np.flatnonzero(np.abs(fractions - fractions.round()).max(axis=1) < 1e-9) + 1
    if not len(divisions):
        return Bins(_BINS, lowest, span / _BINS)
    points = math.lcm(*(system.layout.sizes[vector.size] for vector in vectors)) * divisions[0] + 1
    shared, spacing = math.ceil(points / _MAX_BINS), span / (points - 1)
    return Bins(math.ceil(points / shared), lowest - spacing / 2, shared * spacing)
