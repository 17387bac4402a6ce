"""An equation of motion on explicit arrays: its drift, with each multiplier solved for, and one tiny step."""

from collections.abc import Iterable, Mapping, Sequence
from decimal import Decimal
from typing import TypeVar

import numpy as np
import sympy as sp

from replicatk.language.hidden import Neuron
from replicatk.language.symbols import MultiplierSymbol, N, StateSymbol, declared, t
from replicatk.semantics.model import MotionModel
from replicatk.verify.dynamics.infinite import InfiniteSample
from replicatk.verify.evaluation.explicit import Explicit
from replicatk.verify.subject import NoValue

Sample = TypeVar("Sample", bound=Explicit)
# That of t, of each state, and of each family of hidden variables.
Rates = dict[sp.Symbol, np.ndarray]
# The largest share by which one step of Newton's method stretches a state.
_MOST = Decimal("0.4")
# A state is stiff if, stretched by this factor, which is no root of a round number, its norm changes faster than this.
_STRETCH, _STIFF_RATE = Decimal("1.0123"), 1e12
# Newton's method has so many iterations to bring the rates of the norms below this, where no difference feels them.
_ITERATIONS, _AT_REST = 40, 1e-55
# Its slopes are differences over the first of these, and are not taken again once a correction is below the second.
_DIFFERENCE, _SMALL_CORRECTION = Decimal("1e-65"), 1e-60


def solve_linear(matrix: np.ndarray, right: np.ndarray) -> list[Decimal]:
    """By Gauss and Jordan, in any arithmetic."""
    rows = [np.array([*row, value]) for row, value in zip(matrix, right, strict=True)]
    for k in range(len(rows)):
        rows[k:] = sorted(rows[k:], key=lambda row: -abs(float(row[k])))
        rows = [row / row[k] if j == k else row - row[k] / rows[k][k] * rows[k] for j, row in enumerate(rows)]
    return [row[-1] for row in rows]


def for_each_neuron(explicit: Explicit, variable: Neuron, expr: sp.Expr) -> np.ndarray:
    """An expression for each member of a family of hidden variables."""
    shape = [explicit.count(index.period) for index in variable.positions]
    places = (dict(zip(variable.positions, place, strict=True)) for place in np.ndindex(*shape))
    return np.array([explicit.at(place)(expr) for place in places], dtype=explicit.arithmetic.dtype).reshape(shape)[()]


class ExplicitMotion:
    def __init__(
        self, rates: Mapping[StateSymbol | Neuron, sp.Expr], temperatures: Mapping[StateSymbol, sp.Expr]
    ) -> None:
        self.rates, self.temperatures = dict(rates), dict(temperatures)
        self.states = [key for key in rates if isinstance(key, StateSymbol)]
        self.hidden = [key for key in rates if isinstance(key, Neuron)]
        self.multipliers = declared(MultiplierSymbol, *rates.values())

    @classmethod
    def written(cls, model: MotionModel) -> "ExplicitMotion":
        """`model.written` lists the variables, then their rates, and then the temperatures."""
        system, written = model.system, model.written
        count = len(system.states) + sum(not x.symbol.is_automatic for x, _ in system.hidden)
        rates = zip(written[:count], written[count : 2 * count], strict=True)
        temperatures = zip(dict(system.temperatures), written[2 * count :], strict=True)
        return cls(dict(rates), dict(temperatures))

    @classmethod
    def realised(cls, model: MotionModel) -> "ExplicitMotion":
        """With variables in place of the kernels. A model without kernels stays as it was written."""
        system, written = model.system, cls.written(model)
        if len(system.scalar_variables) == len(written.hidden) and not system.memories:
            return written
        return cls(system.states | dict(system.hidden), written.temperatures)

    def growth(self, explicit: Explicit, rates: Rates, state: StateSymbol) -> Decimal:
        """Half the rate of σ·σ, with Itô's NT."""
        return explicit.dot(explicit[state], rates[state]) + explicit(N * self.temperatures.get(state, 0))

    def with_multipliers(self, explicit: Explicit) -> Explicit:
        """With the multipliers at which no norm that they hold changes. The rates are linear in them."""
        if not self.multipliers:
            return explicit
        trials = []
        for on in [None, *self.multipliers]:
            trial = explicit.changed({g: explicit.arithmetic.number(int(g == on)) for g in self.multipliers})
            rates = {g.state: trial.vector(self.rates[g.state]) for g in self.multipliers}
            trials.append(np.array([self.growth(trial, rates, g.state) for g in self.multipliers]))
        values = solve_linear(np.transpose([trial - trials[0] for trial in trials[1:]]), -trials[0])
        return explicit.changed(dict(zip(self.multipliers, values, strict=True)))

    def drift(self, explicit: Explicit) -> Rates:
        held, rates = self.with_multipliers(explicit), {t: explicit.arithmetic.number(1)}
        rates |= {state: held.vector(self.rates[state]) for state in self.states}
        return rates | {x.symbol: for_each_neuron(held, x, self.rates[x]) for x in self.hidden}

    def stiff(self, explicit: Explicit) -> list[StateSymbol]:
        """The states whose norm changes at a rate that grows with N, just off their place. N must be huge."""
        swollen = explicit.changed({state: explicit[state] * _STRETCH for state in self.states})
        rates = self.drift(swollen)
        return [s for s in self.states if abs(float(self.growth(swollen, rates, s) / explicit[N])) > _STIFF_RATE]

    def relaxed(self, explicit: Sample, stiff: Sequence[StateSymbol]) -> Sample:
        """With each stiff state stretched until its norm is at rest, by Newton's method."""

        def imbalance(point: Explicit) -> np.ndarray:
            held = self.with_multipliers(point)
            growths = np.array([self.growth(held, {s: held.vector(self.rates[s])}, s) for s in stiff])
            return growths / np.array([held.dot(held[s], held[s]) for s in stiff])

        if not stiff:
            return explicit
        slopes = None
        for _ in range(_ITERATIONS):
            here = imbalance(explicit)
            if _largest(here) < _AT_REST:
                return explicit
            if slopes is None or _largest(solve_linear(slopes, here)) > _SMALL_CORRECTION:
                stretched = (explicit.changed({s: explicit[s] * (1 + _DIFFERENCE)}) for s in stiff)
                slopes = np.transpose([(imbalance(point) - here) / _DIFFERENCE for point in stretched])
            shifts = zip(stiff, solve_linear(slopes, here), strict=True)
            explicit = explicit.changed({s: explicit[s] * (1 - max(min(x, _MOST), -_MOST)) for s, x in shifts})
        raise NoValue

    def runge_kutta_step(self, explicit: Explicit, step: Decimal, stiff: Sequence[StateSymbol]) -> Explicit:
        """One step of Runge and Kutta's method of order 4, without the noise."""
        slopes: list[Rates] = []
        for share in (0, step / 2, step / 2, step):
            stage = moved(explicit, slopes[-1], share) if slopes else explicit
            slopes.append(self.drift(self.relaxed(stage, stiff)))
        a, b, c, d = slopes
        mean = {key: (a[key] + 2 * b[key] + 2 * c[key] + d[key]) / 6 for key in a}
        return moved(explicit, mean, step)

    def after(self, start: InfiniteSample, step: Decimal, scalars: Sequence[sp.Expr]) -> np.ndarray:
        """Scalars after one step at N = ∞, with an error of order step⁵.

        Noise is a kick along a fresh vector between two half steps. One such step and two give the limit of many.
        """
        stiff = self.stiff(start)

        def observed(point: Explicit) -> np.ndarray:
            return np.array([*map(self.with_multipliers(self.relaxed(point, stiff)), scalars)])

        if not self.temperatures:
            return observed(self.runge_kutta_step(start, step, stiff))
        fresh = iter(start.fresh)

        def kicked(point: Explicit, step: Decimal) -> Explicit:
            point = self.runge_kutta_step(point, step / 2, stiff)
            spreads = {s: (2 * point(x) * step).sqrt() for s, x in self.temperatures.items()}
            point = point.changed({s: point[s] + spread * next(fresh) for s, spread in spreads.items()})
            return self.runge_kutta_step(point, step / 2, stiff)

        once, twice = kicked(start, step), kicked(kicked(start, step / 2), step / 2)
        return (4 * observed(twice) - observed(once)) / 3


def _largest(numbers: Iterable[Decimal]) -> float:
    return max(abs(float(x)) for x in numbers)


def moved(explicit: Explicit, rates: Rates, step: Decimal | int) -> Explicit:
    return explicit.changed({key: explicit[key] + rate * step for key, rate in rates.items()})
