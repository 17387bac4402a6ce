"""A Hamiltonian at N = ∞, found by probing it as it was written. No term is classified.

H/N is evaluated at a huge N as a function of its inner products, of its Gaussian couplings, and of the field u of
the uncondensed patterns.
"""

import copy
import itertools
import math
from collections.abc import Mapping
from decimal import Decimal

import numpy as np
import sympy as sp

from replicatk.language.indices import rounded
from replicatk.language.nodes import Component, Inner, Member, Pairing, unnamed
from replicatk.language.spins import Contraction
from replicatk.language.sums import PatternSum
from replicatk.language.symbols import N, RandomSymbol, declared
from replicatk.verify.evaluation.arithmetic import DECIMALS, FLOATS, HUGE, STEP, Evaluated
from replicatk.verify.evaluation.explicit import Explicit
from replicatk.verify.examples.scope import listed_law
from replicatk.verify.subject import NoValue


def summand(explicit: Explicit, product: Inner) -> np.ndarray:
    """What each site adds to an inner product."""
    return explicit.vector(Component((), product.left)) * explicit.vector(Component((), product.right))


class _EnergyAtHugeN(Explicit):
    """Under a product or a coupling, `values` holds it over N, and under a family of αN patterns their field."""

    def __init__(self, sample: Explicit) -> None:
        super().__init__(sample.values | {N: Decimal(HUGE)}, DECIMALS)
        self.sample = sample
        # The inner products and couplings that have been met, with their values in the sample.
        self.met: dict[sp.Expr, Decimal] = {}

    def _pattern_sum(self, node: PatternSum) -> Evaluated:
        """A position beyond the condensed patterns stands for all the others."""
        ranges = []
        for index in node.indices:
            own = (s.condensed for s in declared(RandomSymbol, node) if s.period == index.period)
            listed = max(own) if index.period.has(N) else self.count(index.period)
            rest = [(listed, self.of(rounded(index.period)) - listed)] if index.period.has(N) else []
            ranges.append([*((k, 1) for k in range(listed)), *rest])
        total = 0
        for choice in itertools.product(*ranges):
            positions, numbers = zip(*choice, strict=True)
            total = total + math.prod(numbers) * self.at(dict(zip(node.indices, positions, strict=True))).of(node.body)
        return total

    def _pairing(self, node: Pairing) -> Evaluated:
        product = node.xreplace({index: sp.Integer(k) for index, k in self.indices.items()})
        family = product.left.family if isinstance(product.left, Member) else None
        if family is not None and family.period.has(N) and self.integer(product.left.position) >= family.condensed:
            law = listed_law(family, self) or [(1, 1)]
            mean_square = sum(DECIMALS.number(p) * DECIMALS.number(x) ** 2 for x, p in law)
            return self.values[_field(family)] * (self[N] * mean_square).sqrt()
        if product not in self.met:
            self.met[product] = Decimal(0) if product.word else summand(self.sample, product).sum() / self.sample[N]
        return self[N] * self.values.get(product, self.met[product])

    def _contraction(self, node: Contraction) -> Evaluated:
        return self[N] * self.values.get(node, self.met.setdefault(node, Decimal(0)))


def _field(family: RandomSymbol) -> str:
    """The key of its field among the values."""
    return f"the field of {family.name}"


class ExplicitEnergy:
    """H/N = E(site averages) + Σ load·V(u) + Gaussian couplings, with the averages of a small `sample`."""

    def __init__(self, expr: sp.Expr, sample: Explicit) -> None:
        self._expr = unnamed(expr) / N
        probe = _EnergyAtHugeN(sample)
        extensive = [family for family in declared(RandomSymbol, expr) if family.period.has(N)]
        self.loads = {family: float(probe(family.period / N)) for family in extensive}
        # V is counted from a field at which no hard constraint is broken.
        for fields in itertools.product(map(Decimal, (0, 1, -1, 3, -3, 9, -9)), repeat=len(extensive)):
            self._probe = probe.changed(dict(zip(map(_field, extensive), fields, strict=True)))
            if DECIMALS.number(self._probe(self._expr)).is_finite():
                break
        else:
            raise NoValue
        couplings = [x for x in probe.met if isinstance(x, Contraction) or x.word]
        self._move_to({x: value for x, value in probe.met.items() if x not in couplings})
        self._potentials: dict[tuple[RandomSymbol, bytes], np.ndarray] = {}
        self._powers = [self._covariance_of(x) for x in couplings]

    def _move_to(self, averages: Mapping[sp.Expr, Decimal]) -> None:
        self._probe = self._probe.changed(averages)
        self._value = DECIMALS.number(self._probe(self._expr))
        self.value = float(self._value)
        self.averages = {x: float(self._probe.values[x]) for x in self._probe.met if x in self._probe.values}
        self.slopes = {x: self._slope(x) for x in self.averages}

    def at(self, averages: Mapping[sp.Expr, Decimal]) -> "ExplicitEnergy":
        other = copy.copy(self)
        other._potentials = {}
        other._move_to(averages)
        return other

    def in_sample(self, sample: Explicit) -> "ExplicitEnergy":
        """With the averages of another sample."""
        return self.at({x: summand(sample, x).sum() / sample[N] for x in self.averages})

    def shifted(self, product: Inner, shift: float) -> "ExplicitEnergy":
        return self.at({product: self._probe.values[product] + Decimal(shift)})

    def _slope(self, product: sp.Expr) -> float:
        middle = self._probe.values.get(product, 0)
        above, below = (self._probe.changed({product: middle + x})(self._expr) for x in (STEP, -STEP))
        return float((above - below) / (2 * STEP))

    def _covariance_of(self, coupling: Contraction | Inner) -> tuple[float, int]:
        """(c, p) for its covariance N c q^p: the number of entries, their variance, and how often each one counts."""
        entry: np.ndarray
        if isinstance(coupling, Contraction):
            symbol, spins, order, entry = coupling.tensor, coupling.args[1], coupling.tensor.order, np.ones(1)
            variance = symbol.scale**2 * math.factorial(order) / (2 * N ** (order - 1))
        else:
            symbol, spins, order, entry = coupling.word[0][0], coupling.right, 2, 1 - np.eye(2)
            variance = symbol.scale**2 / N
        times = Explicit({N: order, symbol: entry, spins: np.ones(order)}, FLOATS)(coupling)
        total = self._probe(variance / N) * math.comb(HUGE, order)
        return float(total) * (times * self._slope(coupling)) ** 2, order

    def covariance(self, q: np.ndarray, derivative: int = 0) -> np.ndarray:
        return sum((c * p**derivative * q ** (p - derivative) for c, p in self._powers), 0 * q)

    def potential(self, family: RandomSymbol, u: np.ndarray) -> np.ndarray:
        if (key := (family, u.tobytes())) not in self._potentials:
            changed = self._probe.changed({_field(family): DECIMALS.number(u)})(self._expr)
            self._potentials[key] = FLOATS.number(changed - self._value) / self.loads[family] + 0 * u
        return self._potentials[key]
