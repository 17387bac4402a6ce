"""An equation of motion on explicit arrays: its drift, with each multiplier solved for, and one tiny step."""

import itertools
from collections.abc import Mapping, Sequence
from decimal import Decimal
from typing import Any

import numpy as np
import sympy as sp

from replicatk.language.hidden import Neuron
from replicatk.language.symbols import MultiplierSymbol, N, StateSymbol, declared, t
from replicatk.verify.checking import NoValue
from replicatk.verify.explicit import Explicit

Rates = dict[Any, Any]
# Differences over this step are derivatives to 60 digits.
STEP = Decimal("1e-35")
# The largest share by which one step of Newton's method stretches a state.
_MOST = Decimal("0.4")


def solved(matrix: Any, right: Any) -> list[Any]:
    """By Gauss and Jordan, in any arithmetic."""
    rows = [np.array([*row, value]) for row, value in zip(matrix, right, strict=True)]
    for k in range(len(rows)):
        rows[k:] = sorted(rows[k:], key=lambda row: -abs(float(row[k])))
        rows = [row / row[k] if j == k else row - row[k] / rows[k][k] * rows[k] for j, row in enumerate(rows)]
    return [row[-1] for row in rows]


def layer(explicit: Explicit, variable: Neuron, expr: sp.Expr) -> Any:
    """An expression for each member of a family of hidden variables."""
    shape = [explicit.count(index.period) for index in variable.positions]
    places = (dict(zip(variable.positions, place, strict=True)) for place in np.ndindex(*shape))
    return np.array([explicit.at(place)(expr) for place in places], dtype=explicit.arithmetic.dtype).reshape(shape)[()]


class Motion:
    def __init__(self, rates: Mapping[Any, sp.Expr], temperatures: Mapping[StateSymbol, sp.Expr]) -> None:
        self.rates, self.temperatures = dict(rates), dict(temperatures)
        self.states = [key for key in rates if isinstance(key, StateSymbol)]
        self.multipliers = declared(MultiplierSymbol, *rates.values())

    @classmethod
    def written(cls, model: Any) -> "Motion":
        return cls(model._vectors | model._hidden, model._temperatures)

    @classmethod
    def realised(cls, model: Any) -> "Motion":
        """With variables in place of the kernels. A model without kernels stays as it was written."""
        system = model.system
        if len(system.scalar_variables) == len(model._hidden) and not system.memories:
            return cls.written(model)
        return cls(system.states | dict(system.hidden), model._temperatures)

    def _raw(self, explicit: Explicit) -> Rates:
        with np.errstate(all="ignore"):
            return {
                getattr(key, "symbol", key): layer(explicit, key, rate)
                if isinstance(key, Neuron)
                else explicit.vector(rate)
                for key, rate in self.rates.items()
            }

    def growth(self, explicit: Explicit, rates: Rates, state: StateSymbol) -> Any:
        """Half the rate of σ·σ, with Itô's NT."""
        return explicit.dot(explicit[state], rates[state]) + explicit(N * self.temperatures.get(state, 0))

    def held(self, explicit: Explicit) -> Explicit:
        """With the multipliers at which no norm that they hold changes. The rates are linear in them."""
        if not self.multipliers:
            return explicit
        trials = []
        for on in [None, *self.multipliers]:
            trial = explicit.changed({g: explicit.arithmetic.number(int(g == on)) for g in self.multipliers})
            rates = {g.state: trial.vector(self.rates[g.state]) for g in self.multipliers}
            trials.append(np.array([self.growth(trial, rates, g.state) for g in self.multipliers]))
        values = solved(np.transpose([trial - trials[0] for trial in trials[1:]]), -trials[0])
        return explicit.changed(dict(zip(self.multipliers, values, strict=True)))

    def drift(self, explicit: Explicit) -> Rates:
        return self._raw(self.held(explicit)) | {t: explicit.arithmetic.number(1)}

    def stiff(self, explicit: Explicit) -> list[StateSymbol]:
        """The states whose norm changes at a rate that grows with N, just off their place. N must be huge."""
        swollen = explicit.changed({state: explicit[state] * Decimal("1.0123") for state in self.states})
        rates = self.drift(swollen)
        return [s for s in self.states if abs(float(self.growth(swollen, rates, s) / explicit[N])) > 1e12]

    def relaxed(self, explicit: Explicit, stiff: Sequence[StateSymbol]) -> Explicit:
        """With each stiff state stretched until its norm is at rest, by Newton's method."""

        def imbalance(point: Explicit) -> np.ndarray:
            held = self.held(point)
            return np.array(
                [self.growth(held, {s: held.vector(self.rates[s])}, s) / held.dot(held[s], held[s]) for s in stiff]
            )

        tiny, slopes = Decimal("1e-65"), None
        for _ in range(40):
            if not stiff or max(map(abs, map(float, here := imbalance(explicit)))) < 1e-55:
                return explicit
            if slopes is None or max(map(abs, map(float, solved(slopes, here)))) > 1e-60:
                stretched = (explicit.changed({s: explicit[s] * (1 + tiny)}) for s in stiff)
                slopes = np.transpose([(imbalance(point) - here) / tiny for point in stretched])
            shifts = zip(stiff, solved(slopes, here), strict=True)
            explicit = explicit.changed({s: explicit[s] * (1 - max(min(x, _MOST), -_MOST)) for s, x in shifts})
        raise NoValue

    def flowed(self, explicit: Explicit, step: Decimal, stiff: Sequence[StateSymbol]) -> Explicit:
        """One step of Runge and Kutta's method of order 4, without the noise."""
        slopes: list[Rates] = []
        for share in (0, step / 2, step / 2, step):
            stage = moved(explicit, slopes[-1], share) if slopes else explicit
            slopes.append(self.drift(self.relaxed(stage, stiff)))
        mean = {key: (a + 2 * slopes[1][key] + 2 * slopes[2][key] + slopes[3][key]) / 6 for key, a in slopes[0].items()}
        return moved(explicit, mean, step)

    def after(self, start: Any, step: Decimal, scalars: Sequence[sp.Expr]) -> np.ndarray:
        """Scalars after one step at N = ∞, with an error of order step⁵.

        Noise is a kick along a fresh vector between two half steps. One such step and two give the limit of many.
        """
        stiff = self.stiff(start)
        results, fresh = [], iter(start.fresh)
        for parts in (1, 2) if self.temperatures else (0,):
            point = start if parts else self.flowed(start, step, stiff)
            for _ in itertools.repeat(None, parts):
                point = self.flowed(point, step / (2 * parts), stiff)
                spreads = {s: (2 * point(x) * step / parts).sqrt() for s, x in self.temperatures.items()}
                point = point.changed({s: point[s] + spread * next(fresh) for s, spread in spreads.items()})
                point = self.flowed(point, step / (2 * parts), stiff)
            results.append(np.array([*map(self.held(self.relaxed(point, stiff)), scalars)]))
        return (4 * results[1] - results[0]) / 3 if self.temperatures else results[0]


def moved(explicit: Explicit, rates: Rates, step: Any) -> Explicit:
    return explicit.changed({key: explicit[key] + step * rate for key, rate in rates.items()})
