"""Samples that are built around one configuration, as those are that carry ⟨⟨Zⁿ⟩⟩ in a condensed phase at n > 0."""

from collections.abc import Collection, Sequence

import numpy as np
import sympy as sp
from scipy.special import log_softmax

from replicatk.language.symbols import MatrixSymbol
from replicatk.semantics.laws import Law, law_of
from replicatk.semantics.tensors import combinations
from replicatk.simulation.disorder import deviation, from_upper
from replicatk.simulation.equilibrium import observables
from replicatk.simulation.equilibrium.order_parameters import OrderParameters
from replicatk.simulation.equilibrium.sites import law_on_grid
from replicatk.simulation.equilibrium.system import Arrays, System

# The fields, in units of an entry and a spin, that may align a pattern with the spins.
_ALIGNMENTS = np.sinh(np.linspace(-2.5, 2.5, 101))


def with_rows(system: System, arrays: Arrays, rows: np.ndarray) -> dict[sp.Symbol, np.ndarray]:
    """The sample with these entries at its sites."""
    return {**arrays, **{symbol: observables.of_family(system, symbol, rows).T for symbol in system.columns}}


def can_plant(system: System, symbols: Collection[sp.Symbol]) -> bool:
    return system.problem.n > 0 and any(s in symbols for s in (*system.strengths, *system.terms.potentials))


def planted(
    order: OrderParameters, arrays: Arrays, symbols: Collection[sp.Symbol], spins: np.ndarray, rng: np.random.Generator
) -> tuple[Arrays, float]:
    """Tilt the couplings and patterns among `symbols` by exp(−nH(spins)/T). Also returns ln(old law/new law)."""
    system, problem = order.system, order.system.problem
    tilt, rows, log_ratio = problem.n / problem.temperature, system.rows(arrays), 0.0
    in_sums = {*map(system.column, system.terms.entries.values())}
    for family in (family for family in system.terms.potentials if family in symbols):
        columns = [column for column in system.columns[family] if column not in in_sums]
        if columns:
            law = law_of(family, problem.values)
            rows[:, columns], ratio = _aligned(order, columns, law, spins, rng)
            log_ratio += ratio

    found = with_rows(system, arrays, rows)
    for symbol in (symbol for symbol in system.strengths if symbol in symbols):
        is_matrix, width = isinstance(symbol, MatrixSymbol), deviation(symbol, problem.values)
        members = combinations(system.size, 2) if is_matrix else system.members[symbol]
        # In units of its standard deviation, each coupling gets a mean.
        means = -tilt * (1 + is_matrix) * system.strengths[symbol] * width * spins[members].prod(axis=1)
        noise = rng.standard_normal(len(means))
        log_ratio -= means @ (noise + means / 2)
        couplings = width * (means + noise)
        found[symbol] = couplings
        if is_matrix:
            found[symbol] = from_upper(couplings[None], system.size, 1)[0] + np.diag(np.diag(arrays[symbol]))
    return found, log_ratio


def _aligned(
    order: OrderParameters, columns: Sequence[int], law: Law, spins: np.ndarray, rng: np.random.Generator
) -> tuple[np.ndarray, float]:
    """Patterns with the overlap at which their gain most exceeds their rarity, and ln(old law/new law)."""
    problem, (values, log_prior) = order.system.problem, law_on_grid(law)
    products = np.outer(spins, values)
    unit = np.sqrt(np.mean(products**2 @ np.exp(log_prior))) or 1
    logs = log_softmax(log_prior + _ALIGNMENTS[:, None, None] * products / unit, axis=-1)
    laws = np.exp(logs)
    energies = order.pattern_energies(columns[0], (laws * products).sum(axis=(1, 2)))
    best = np.argmin(problem.n * energies / problem.temperature + (laws * (logs - log_prior)).sum(axis=(1, 2)))
    cumulative = laws[best].cumsum(axis=1)[:, None, :-1]
    chosen = (cumulative < rng.random((len(spins), len(columns), 1))).sum(axis=-1)
    return values[chosen], float(np.take_along_axis(log_prior - logs[best], chosen, axis=1).sum())
