"""The flow of discrete spins against one update of every kind of site, at a huge N."""

import itertools
import math
from typing import Any

import numpy as np
import sympy as sp
from scipy import special

from replicatk.codegen.generate import generate
from replicatk.dynamics.hierarchy import hierarchy
from replicatk.dynamics.site_averages import NORMAL, Average
from replicatk.language.hidden import Neuron
from replicatk.language.indices import Index
from replicatk.language.nodes import unnamed
from replicatk.language.symbols import GivenSymbol, N, RandomSymbol, declared, t
from replicatk.verify.arithmetic import FLOATS
from replicatk.verify.checking import Subject, members
from replicatk.verify.explicit import Explicit
from replicatk.verify.integrals import ORDER
from replicatk.verify.motion import Motion
from replicatk.verify.scope import listed_values

_HUGE, _SITES = 1e30, 2**17


class Weighted(Explicit):
    """Each entry stands for the share `values["shares"]` of the N sites."""

    @property
    def sites(self) -> int:
        return len(self.values[SHARES])

    def dot(self, first: np.ndarray, second: np.ndarray) -> Any:
        return self[N] * (self.values[SHARES] @ (first * second))

    def _refused(self, node: sp.Basic) -> Any:
        if not isinstance(node, Average):
            return super()._refused(node)
        normals = [s for s in declared(GivenSymbol, node) if s.name.startswith(NORMAL.name)]
        points, weights = _normal(self.values[ORDER]) if normals else ([0], [1])
        means = (self.changed({z: np.full(self.sites, x) for z in normals}).vector(node.args[0]) for x in points)
        return sum(weight * (self.values[SHARES] @ mean) for weight, mean in zip(weights, means, strict=True))


SHARES = "shares of the sites"


def _normal(nodes: int) -> tuple[np.ndarray, np.ndarray]:
    points, weights = np.polynomial.hermite_e.hermegauss(nodes)
    return points, weights / weights.sum()


def _sites(laws: list[Any], nodes: int) -> tuple[np.ndarray, np.ndarray, float]:
    """The entries at each kind of site, their shares, and how well they give an average."""
    if math.prod(len(law) or nodes for law in laws) <= _SITES:
        rules = [(law, np.full(len(law), 1 / len(law))) if law else _normal(nodes) for law in laws]
        entries, shares = (np.array([*itertools.product(*side)]).T for side in zip(*rules, strict=True))
        return entries, shares.prod(axis=0), 1e-11 if all(laws) else 2e-7
    from scipy.stats import qmc  # slow to import

    uniform = qmc.Sobol(len(laws), seed=0).random(_SITES).T
    rows = [
        np.take(law, (u * len(law)).astype(int)) if law else special.ndtri(u)
        for law, u in zip(laws, uniform, strict=True)
    ]
    return np.array(rows), np.full(_SITES, 1 / _SITES), 1e-2


def flow(subject: Subject) -> str:
    model, derived = subject.model, hierarchy(subject.model)
    motion, spins, rng = Motion.realised(model), model.spins, np.random.default_rng(subject.seed)
    for count in (1, 2, 3):
        finite = subject.example(3, count, FLOATS)
        symbols, temperature = declared(RandomSymbol, *model.written), finite(model.temperature)
        owners = [symbol for symbol in symbols for _ in np.atleast_2d(finite[symbol])]
        laws = [listed_values(s, finite) for s in owners] or [[0]]
        # No rule resolves a step in Gaussian entries, and after the first attempts it seems that none resolves this.
        nodes = subject.nodes(32) if temperature > 0 and subject.attempt < 3 and not all(laws) else _SITES + 1
        entries, shares, accuracy = _sites(laws, nodes)
        values = np.array(listed_values(spins, finite))
        # Each kind of site is split by the value of its spin, with odds that lean on the disorder there.
        leaning = rng.uniform(-0.1, 0.1) + rng.uniform(-0.4, 0.4, len(entries)) @ entries / np.sqrt(len(entries))
        before = special.softmax(np.outer(values / np.abs(values).max(), leaning), axis=0)
        entries = np.tile(entries, len(values))
        arrays = {s: entries[[k for k, owner in enumerate(owners) if owner == s]] for s in symbols}
        arrays = {s: rows if s.period != 0 else rows[0] for s, rows in arrays.items()}
        now = Weighted(
            finite.values | arrays | {ORDER: 2 * min(nodes, 100), N: _HUGE, SHARES: (before * shares).ravel()},
            FLOATS,
            finite.is_discrete,
        )
        now = now.changed({spins: values.repeat(len(shares))} | {x.present: 0.0 for x in model.system.memories})
        field = now.vector(motion.rates[spins])[: len(shares)]
        gains = np.outer(values, np.where(np.abs(field) < 1e-13, 0, field))
        odds = special.softmax(gains / temperature, axis=0) if temperature else gains == gains.max(axis=0)
        then = now.changed({SHARES: (odds / odds.sum(axis=0) * shares).ravel()})
        _compare(subject, derived, now, then, accuracy)
        if not any(x.free_symbols for x in subject.scope.periods):
            break
    return f"the printed equations and their code against one update of {now.sites} kinds of site, to {accuracy:.0e}"


def _compare(subject: Subject, derived: Any, now: Any, then: Any, accuracy: float) -> None:
    model, equations = subject.model, derived.equations
    hidden = {key: rate for key, rate in Motion.realised(model).rates.items() if isinstance(key, Neuron)}

    def expected(quantity: sp.Expr, indices: dict[Any, int]) -> float:
        if isinstance(quantity, Neuron):
            return float(now.at(indices)(hidden[quantity]))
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
