"""Samples that are built around one configuration, as those are that carry ⟨⟨Zⁿ⟩⟩ in a condensed phase at n > 0."""

from collections.abc import Collection, Mapping, Sequence

import numpy as np
import sympy as sp
from scipy.special import log_softmax, logsumexp

from replicatk.codegen.statics.energy_terms import Projection
from replicatk.language.symbols import RandomSymbol
from replicatk.semantics.laws import Law, law_of
from replicatk.simulation.equilibrium.couplings import UnitCouplings
from replicatk.simulation.equilibrium.order_parameters import OrderParameters
from replicatk.simulation.equilibrium.sites import law_on_grid
from replicatk.simulation.equilibrium.system import Arrays, SampledSystem

# The fields, in units of an entry and a spin, that may align a pattern with the spins.
_ALIGNMENTS = np.sinh(np.linspace(-2.5, 2.5, 101))
# A pattern with several fields or with labels is chosen from so many candidates.
_CANDIDATES = 64


def with_rows(system: SampledSystem, arrays: Arrays, rows: np.ndarray) -> dict[sp.Symbol, np.ndarray]:
    """The sample with these entries at its sites."""
    return {**arrays, **system.arrays_in(rows)}


def can_plant(system: SampledSystem, symbols: Collection[sp.Symbol]) -> bool:
    disorder = (*(coupling.disorder for coupling in system.strengths), *system.terms.potentials)
    return system.problem.n > 0 and any(symbol in symbols for symbol in disorder)


def planted(
    order: OrderParameters, arrays: Arrays, symbols: Collection[sp.Symbol], spins: np.ndarray, rng: np.random.Generator
) -> tuple[Arrays, float]:
    """Tilt the couplings and patterns among `symbols` by exp(−nH(spins)/T). Also returns ln(old law/new law)."""
    system, problem = order.system, order.system.problem
    tilt, rows, log_ratio = problem.n / problem.temperature, system.rows(arrays), 0.0
    layout, in_sums = system.layout, {*map(system.column, system.terms.entries.values())}
    components = system.states(system.model_of(arrays), spins[None])[0, layout.parts.vectors :]
    for family in (family for family in system.terms.potentials if family in symbols):
        positions = [k for k, column in enumerate(layout.columns[family]) if column not in in_sums]
        vectors = {x: components[layout.components[x.vector]] for x in system.terms.projections_in(family)}
        # Where several families share a potential, the first is tilted, and the others stay as they are.
        own = {projection: vector for projection, vector in vectors.items() if projection.family == family}
        if positions and own:
            law = law_of(family, problem.values)
            if len(vectors) == 1 and not order.has_teachers(family):
                patterns, ratio = _aligned(order, positions, law, *own.popitem(), rng)
            else:
                others = {x: arrays[x.family] @ vector for x, vector in vectors.items() if x not in own}
                patterns, ratio = _chosen(order.in_sample(arrays), family, positions, own, others, rng)
            rows[layout.sites[family.size], [layout.columns[family][k] for k in positions]] = patterns
            log_ratio += ratio

    # In units of its standard deviation, each coupling gets a mean.
    unit = UnitCouplings(system, symbols)
    means = -tilt * unit.slopes(components)
    noise = rng.standard_normal(len(means))
    couplings = {symbol: batch[0] for symbol, batch in unit.arrays((means + noise)[None]).items()}
    return with_rows(system, arrays, rows) | couplings, log_ratio - means @ (noise + means / 2)


def _chosen(
    order: OrderParameters,
    family: RandomSymbol,
    positions: Sequence[int],
    vectors: Mapping[Projection, np.ndarray],
    others: Mapping[Projection, np.ndarray],
    rng: np.random.Generator,
) -> tuple[np.ndarray, float]:
    """Each pattern is one of some candidates, chosen by its tilt. Also returns the logarithm of their weight.

    The patterns are projected on the `vectors`. The `others` are the projections of other families.
    """
    problem, size = order.system.problem, order.system.layout.sizes[family.size]
    law, patterns, log_ratio = law_of(family, problem.values), [], 0.0
    for k in positions:
        candidates = law.draw(rng, _CANDIDATES * size).reshape(_CANDIDATES, size)
        projections = {projection: candidates @ vector for projection, vector in vectors.items()}
        projections |= {projection: np.full(_CANDIDATES, values[k]) for projection, values in others.items()}
        energies = order.pattern_energies(family, k, projections)
        logs = np.maximum(-problem.n * energies / problem.temperature, -1e100)
        chosen = np.argmax(logs + rng.gumbel(size=_CANDIDATES))
        patterns.append(candidates[chosen])
        log_ratio += logsumexp(logs - logs[chosen]) - np.log(_CANDIDATES)
    return np.transpose(patterns), log_ratio


def _aligned(
    order: OrderParameters,
    positions: Sequence[int],
    law: Law,
    projection: Projection,
    spins: np.ndarray,
    rng: np.random.Generator,
) -> tuple[np.ndarray, float]:
    """Patterns with the overlap at which their gain most exceeds their rarity, and ln(old law/new law)."""
    problem, (values, log_prior) = order.system.problem, law_on_grid(law)
    products = np.outer(spins, values)
    unit = np.sqrt(np.mean(products**2 @ np.exp(log_prior))) or 1
    logs = log_softmax(log_prior + _ALIGNMENTS[:, None, None] * products / unit, axis=-1)
    laws = np.exp(logs)
    energies = order.pattern_energies(projection.family, 0, {projection: (laws * products).sum(axis=(1, 2))})
    best = np.argmin(problem.n * energies / problem.temperature + (laws * (logs - log_prior)).sum(axis=(1, 2)))
    cumulative = laws[best].cumsum(axis=1)[:, None, :-1]
    chosen = (cumulative < rng.random((len(spins), len(positions), 1))).sum(axis=-1)
    return values[chosen], float(np.take_along_axis(log_prior - logs[best], chosen, axis=1).sum())
