"""The point at which the checks of a Hamiltonian compare: a temperature, and order parameters from a small sample."""

from collections.abc import Mapping, Sequence
from fractions import Fraction

import numpy as np
import sympy as sp

from replicatk.language.symbols import RandomSymbol, T, declared
from replicatk.replica.action import replicate
from replicatk.replica.broken.ansatz import Broken
from replicatk.replica.laplace.limit import Laplace
from replicatk.replica.theory import BETA
from replicatk.semantics.hamiltonian import Hamiltonian
from replicatk.solvers.saddle.system import TreeAnsatz
from replicatk.verify.evaluation import grids, lines
from replicatk.verify.evaluation.arithmetic import Evaluated
from replicatk.verify.evaluation.explicit import Explicit
from replicatk.verify.statics.energies import ExplicitEnergy, summand
from replicatk.verify.statics.replicas import ReplicaPoint, Replicas
from replicatk.verify.subject import NoValue, Subject

# The coefficient of −s²/2 on the sphere.
STIFFNESS = 1.45
# The nodes of a panel in the printed averages.
PRINTED_NODES = 14
# Those of the sums over replicas: in a rule that measures the error, in the one that is used, and in a repeated check.
_ROUGH_NODES, _NODES, _REPEATED_NODES = 8, 10, 12
# That error is only estimated, so the tolerance is this many times as large, and no less than the rounding of doubles.
SAFETY, _LEAST_TOLERANCE = 10, 1e-9
# With a larger error a comparison shows nothing.
_USELESS = 1e-4
# The sample has the first number of sites, and after so many attempts the second, whose averages are more typical.
_SITES, _MORE_SITES, _SMALL_ATTEMPTS = 13, 131, 3
# The first temperature that is tried. It is above the transitions of models with couplings of order 1.
WARM = Fraction(23, 10)


class Case:
    """The order parameters solve no equation, so every term shows."""

    def __init__(self, subject: Subject[Hamiltonian]) -> None:
        self.subject, self.h = subject, subject.model
        self.action = replicate(self.h)
        self.sample = _sample(subject)
        floats = self.sample.in_floats()
        self.temperature, self.square = float(floats[T]), float(np.mean(floats[self.h.spins] ** 2))
        self.low, self.middle, self.high = (share * self.square for share in (0.14, 0.22, 0.31))
        bends = [floats(x) for p in self.h.patterns for x in lines.corners_of(p.energy, p.variable)]
        self.replicas = Replicas(self.h.expr, self.sample, bends, _REPEATED_NODES if subject.is_repeated else _NODES)
        self.tolerance = self._accuracy(Replicas(self.h.expr, self.sample, bends, _ROUGH_NODES))
        values: dict[sp.Basic | str, float] = {x.symbol: summand(floats, x.product).mean() for x in self.h.averages}
        values |= {self.h.q: self.high, self.h.q_diag: self.square, self.action.theory.multiplier: STIFFNESS}
        self.values = floats.changed(values | {BETA: 1 / self.temperature, grids.ORDER: subject.nodes(PRINTED_NODES)})

    def _accuracy(self, rough: Replicas) -> float:
        fine = self.alike(self.high)
        other = ReplicaPoint(rough, fine.Q, self.temperature, STIFFNESS)
        error = abs(fine.f - other.f) + np.abs(fine.site.moments - other.site.moments).max()
        if not error < _USELESS:
            raise NoValue
        return max(_LEAST_TOLERANCE, SAFETY * error)

    def at(
        self, Q: np.ndarray, energies: Sequence[ExplicitEnergy] = (), stiffness: float | np.ndarray = STIFFNESS
    ) -> ReplicaPoint:
        return ReplicaPoint(self.replicas, Q, self.temperature, stiffness, energies)

    def alike(self, *overlaps: float, stiffness: float = STIFFNESS) -> ReplicaPoint:
        """With these overlaps of the first replica, and a Q_ab that depends on a XOR b alone.

        That covers replica symmetry, steps with blocks of 2, 4, …, and the replicon.
        """
        row = np.array([self.square, *overlaps])
        labels = np.arange(len(row))
        return self.at(row[np.minimum(labels[:, None] ^ labels, len(overlaps))], stiffness=stiffness)

    def in_steps(self, levels: Sequence[float], stiffness: float = STIFFNESS) -> ReplicaPoint:
        """With the overlaps from the outermost level in, and two blocks in each block."""
        return self.alike(*np.repeat(levels[::-1], 2 ** np.arange(len(levels))), stiffness=stiffness)

    def broken(self, steps: int) -> Broken:
        ansatz = self.action.ansatz(steps=steps)
        assert isinstance(ansatz, Broken)
        return ansatz

    def printed(self, ansatz: TreeAnsatz | Laplace, values: Mapping[sp.Basic | str, float]) -> Explicit:
        """With the responses of the patterns, which are the remaining left sides, at their definitions."""
        explicit = self.values.changed(values)
        defined = [x for x in ansatz.equations if isinstance(x, sp.Symbol) and x not in explicit.values]
        return explicit.changed({x: explicit(ansatz.equations[x]) for x in defined})

    @property
    def is_coupled(self) -> bool:
        return bool(self.h.couplings or self.h.patterns)

    def agree(self, what: str, derived: Evaluated, expected: Evaluated, factor: float = 1) -> None:
        __tracebackhide__ = True
        self.subject.agree(what, derived, expected, factor * self.tolerance)

    def summary(self, text: str, factor: float = 1) -> str:
        return f"{text}, at T = {self.temperature:g}, to {factor * self.tolerance:.0e}"


def _sample(subject: Subject[Hamiltonian]) -> Explicit:
    """The sums over replicas converge at a temperature that is high enough, so each attempt doubles it."""
    size = _SITES if subject.attempt < _SMALL_ATTEMPTS else _MORE_SITES
    condensed = (family.condensed for family in declared(RandomSymbol, subject.model.expr))
    sample = subject.example(size, max([size // 4, *condensed]))
    given = subject.fixed.get(T.name)
    temperatures = [given] if given else []
    temperatures += [WARM * 2**k for k in range(subject.attempt + 1)]
    subject.values[T.name] = temperatures[subject.attempt]
    return sample.changed({T.name: sample.arithmetic.number(subject.values[T.name])})
