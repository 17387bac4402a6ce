"""The flow of discrete spins against one update of every kind of site, at a huge N."""

import itertools
import math

import numpy as np
import sympy as sp
from scipy import special

from replicatk.codegen.generate import generate
from replicatk.dynamics.hierarchy import hierarchy
from replicatk.dynamics.site_averages import NORMAL, Average
from replicatk.dynamics.spin_flow import SpinFlow
from replicatk.language.hidden import Neuron
from replicatk.language.indices import Index
from replicatk.language.nodes import unnamed
from replicatk.language.symbols import GivenSymbol, N, RandomSymbol, declared, t
from replicatk.semantics.spin_dynamics import SpinDynamics
from replicatk.verify.dynamics.motion import ExplicitMotion
from replicatk.verify.dynamics.quantities import members
from replicatk.verify.evaluation.arithmetic import FLOATS, Evaluated
from replicatk.verify.evaluation.explicit import Explicit
from replicatk.verify.evaluation.grids import ORDER, hermite
from replicatk.verify.examples.scope import listed_law, listed_values
from replicatk.verify.subject import Subject

# An N at which terms in 1/N are lost in a double, and the most kinds of site, which is a power of 2 for Sobol's points.
_HUGE, _SITES = 1e30, 2**17
# How well an average comes out: over listed values, over Gauss-Hermite nodes, and over Sobol's points.
_BY_SUMS, _BY_NODES, _BY_SOBOL = 1e-11, 2e-7, 1e-2
# The nodes of a Gaussian entry in the first so many attempts. The printed averages get twice as many,
# up to twice the last number.
_NODES, _SMOOTH_ATTEMPTS, _MOST_NODES = 32, 3, 100
# A field below this is a tie that rounding has broken.
_TIE = 1e-13
SHARES = "shares of the sites"


class WeightedSites(Explicit):
    """Each entry stands for the share `values["shares"]` of the N sites."""

    @property
    def sites(self) -> int:
        return len(self.values[SHARES])

    def dot(self, first: np.ndarray, second: np.ndarray) -> Evaluated:
        return self[N] * (self.values[SHARES] @ (first * second))

    def other(self, node: sp.Basic) -> Evaluated:
        if not isinstance(node, Average):
            return super().other(node)
        normals = [s for s in declared(GivenSymbol, node) if s.name.startswith(NORMAL.name)]
        points, weights = hermite(self.values[ORDER]) if normals else ([0], [1])
        means = (self.changed({z: np.full(self.sites, x) for z in normals}).vector(node.args[0]) for x in points)
        return sum(weight * (self.values[SHARES] @ mean) for weight, mean in zip(weights, means, strict=True))


def _sites(laws: list[np.ndarray], nodes: int) -> tuple[np.ndarray, np.ndarray, float]:
    """The entries at each kind of site, their shares, and how well they give an average."""
    if math.prod(len(law) or nodes for law in laws) <= _SITES:
        rules = [law.T if len(law) else hermite(nodes) for law in laws]
        entries, shares = (np.array([*itertools.product(*side)]).T for side in zip(*rules, strict=True))
        return entries, shares.prod(axis=0), _BY_SUMS if all(map(len, laws)) else _BY_NODES
    from scipy.stats import qmc  # slow to import

    uniform = qmc.Sobol(len(laws), seed=0).random(_SITES).T
    rows = [_quantiles(law, u) for law, u in zip(laws, uniform, strict=True)]
    return np.array(rows), np.full(_SITES, 1 / _SITES), _BY_SOBOL


def _quantiles(law: np.ndarray, uniform: np.ndarray) -> np.ndarray:
    if not len(law):
        return special.ndtri(uniform)
    values, probabilities = law.T
    return values[np.searchsorted(probabilities.cumsum()[:-1], uniform, side="right")]


def flow(subject: Subject[SpinDynamics]) -> str:
    derived, rng = hierarchy(subject.model), np.random.default_rng(subject.seed)
    for count in (1, 2, 3) if subject.scope.counts else (1,):
        now, accuracy = _population(subject, subject.example(3, count, FLOATS), rng)
        _compare(subject, derived, now, _updated(subject.model, now), accuracy)
    return f"the printed equations and their code against one update of {now.sites} kinds of site, to {accuracy:.0e}"


def _population(
    subject: Subject[SpinDynamics], finite: Explicit, rng: np.random.Generator
) -> tuple[WeightedSites, float]:
    """Each kind of site, split by the value of its spin with odds that lean on the disorder there."""
    model = subject.model
    symbols = declared(RandomSymbol, *model.written)
    owners = [symbol for symbol in symbols for _ in np.atleast_2d(finite[symbol])]
    laws = [np.array(listed_law(s, finite)) for s in owners] or [np.array([(0, 1)])]
    # No rule resolves a step in Gaussian entries, and after the first attempts it seems that none resolves this.
    is_smooth = finite(model.temperature) > 0 and subject.attempt < _SMOOTH_ATTEMPTS
    nodes = subject.nodes(_NODES) if is_smooth and not all(map(len, laws)) else _SITES + 1
    entries, shares, accuracy = _sites(laws, nodes)
    spins = np.array(listed_values(model.spins, finite))
    leaning = rng.uniform(-0.1, 0.1) + rng.uniform(-0.4, 0.4, len(entries)) @ entries / np.sqrt(len(entries))
    odds = special.softmax(np.outer(spins / np.abs(spins).max(), leaning), axis=0)
    values = finite.values | {ORDER: 2 * min(nodes, _MOST_NODES), N: _HUGE, SHARES: (odds * shares).ravel()}
    values |= {model.spins: spins.repeat(len(shares))} | {x.present: 0.0 for x in model.system.memories}
    for symbol in symbols:
        rows = np.tile(entries[[k for k, owner in enumerate(owners) if owner == symbol]], len(spins))
        values[symbol] = rows if symbol.period != 0 else rows[0]
    return WeightedSites(values, FLOATS, finite.is_discrete), accuracy


def _updated(model: SpinDynamics, now: WeightedSites) -> WeightedSites:
    (spins, prior), temperature = np.array(listed_law(model.spins, now)).T, now(model.temperature)
    shares = now.values[SHARES].reshape(len(spins), -1).sum(axis=0)
    field = now.vector(ExplicitMotion.realised(model).rates[model.spins])[: len(shares)]
    gains = np.outer(spins, np.where(np.abs(field) < _TIE, 0, field))
    odds = special.softmax(gains / temperature, axis=0) if temperature else gains == gains.max(axis=0)
    odds = prior[:, None] * odds
    return now.changed({SHARES: (odds / odds.sum(axis=0) * shares).ravel()})


def _compare(
    subject: Subject[SpinDynamics], derived: SpinFlow, now: WeightedSites, then: WeightedSites, accuracy: float
) -> None:
    model, equations = subject.model, derived.equations
    motion = ExplicitMotion.realised(model)

    def expected(quantity: sp.Expr, indices: dict[sp.Symbol, int]) -> float:
        if isinstance(quantity, Neuron):
            return float(now.at(indices)(motion.rates[quantity]))
        return float(then.at(indices)(quantity) - (0 if now.is_discrete else now.at(indices)(quantity)))

    def plain(expr: sp.Expr) -> sp.Expr:
        return model.realised([unnamed(expr)])[1][0] if model.system.memories else expr

    printed = now.changed({symbol: now(plain(value)) for symbol, value in equations.definitions.items()})
    for quantity, rate in equations.items():
        for here, place in members(printed, quantity):
            subject.agree(
                f"the rate of {quantity}{place}", here(plain(rate)), expected(quantity, here.indices), accuracy
            )
    if model.system.memories:
        return
    code, y, rates = generate(derived, "numpy"), [], []
    for quantity in code.variables:
        indices = declared(Index, quantity)
        for choice in np.ndindex(*(now.count(index.period) for index in indices)):
            y.append(now.at(dict(zip(indices, choice, strict=True)))(quantity))
            rates.append(expected(quantity, dict(zip(indices, choice, strict=True))))
    found = code.bind(params=subject.parameters(*model.written))(now[t], np.array(y))
    subject.agree(f"the generated rate of {code.variables}", found, np.array(rates), accuracy)
