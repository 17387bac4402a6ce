"""What the checks of a model share: typical examples, and the comparison of a derived value with brute force."""

import random
from collections.abc import Mapping, Sequence
from fractions import Fraction
from typing import Any

import numpy as np
import sympy as sp

from replicatk.language.indices import Index
from replicatk.language.symbols import MultiplierSymbol, N, declared, t
from replicatk.verify.evaluation.arithmetic import DECIMALS, FLOATS, Exact
from replicatk.verify.evaluation.explicit import Explicit
from replicatk.verify.examples.drawing import completed
from replicatk.verify.examples.example import Example
from replicatk.verify.examples.scope import Scope, keeps_assumptions
from replicatk.verify.failures import Counterexample, indented

# A check gets this many examples, each warmer than the one before, until brute force has a value at one.
ATTEMPTS = 6


class NotApplicable(Exception):
    """Why a check has nothing to check in this model."""


class NoValue(Exception):
    """Brute force has no finite value at this example, so another one is needed."""


class Subject:
    """A model under test. Parameters that are not `fixed` get typical values, which are positive where allowed."""

    def __init__(self, model: Any, expressions: Sequence[Any], fixed: Mapping[str, Any], seed: int) -> None:
        self.model, self.fixed, self.seed = model, fixed, seed
        whole = sp.Tuple(*expressions, t, N)
        # Multipliers are solved for, and the indices of a rate are run through.
        unbound = dict.fromkeys(declared(MultiplierSymbol, whole), sp.S.One)
        self.scope = Scope([whole.xreplace(unbound)], fixed=fixed, by_symbol=True)
        self.values: dict[Any, Any] = {}
        self.attempt, self.is_approximate, self.is_repeated = 0, False, False
        # A derivation does arithmetic on the model's floats, with their rounding.
        self.rounding = 1e-12 if whole.has(sp.Float) else 1e-40

    def nodes(self, usual: int) -> int:
        """How many a quadrature is to have. A check that asks is repeated with more before it may fail."""
        self.is_approximate = True
        return usual + usual // 2 * self.is_repeated

    def example(self, size: int, count: int, arithmetic: Exact = DECIMALS) -> Explicit:
        """With N = `size`, and `count` patterns wherever that is not fixed."""
        rng = random.Random(repr([self.seed, self.attempt, size, count]))
        values: dict[Any, Any] = {}
        for name, symbols in self.scope.scalars.items():
            x = Fraction(rng.randint(30, 90), 100) * (1 if self.attempt < 2 else rng.choice([1, 1, 3, -1]))
            options = [x, -x, *map(Fraction, (3, 2, -3, -2, 1, 0))]
            values[name] = next((x for x in options if all(keeps_assumptions(s, x) for s in symbols)), x)
        values |= {t.name: Fraction(rng.randint(210, 290), 100), **self.fixed, N.name: Fraction(size)}
        if not completed(self.scope, values, count, rng):
            raise NoValue
        self.values = values
        numbers = {key: x if isinstance(x, sp.Lambda) else arithmetic.number(x) for key, x in values.items()}
        return Explicit(numbers, arithmetic, getattr(self.model, "update", None) == "parallel")

    def parameters(self, *expressions: sp.Basic) -> dict[sp.Symbol, float]:
        """Those of the last example that the expressions hold, as the solvers take them."""
        own = Scope([sp.Tuple(*expressions)], by_symbol=True).scalars
        return {
            s: float(self.values[s.name])
            for group in own.values()
            for s in group
            if type(s) is sp.Symbol and s not in (N, t)
        }

    def disorder(self, explicit: Explicit, symbols: Sequence[sp.Symbol]) -> dict[str, np.ndarray]:
        return {symbol.name: FLOATS.number(explicit[symbol]) for symbol in symbols}

    def agree(self, what: Any, derived: Any, expected: Any, tolerance: float, floor: Any = 1) -> None:
        """To a `tolerance` that is relative for values above `floor`."""
        __tracebackhide__ = True
        gap, derived, expected = np.broadcast_arrays(*map(FLOATS.number, (derived - expected, derived, expected)))
        if not np.isfinite(expected).all():
            raise NoValue
        wrong = ~(np.abs(gap) <= tolerance * max(float(floor), np.abs(expected).max(initial=0)))
        if wrong.any():
            place = tuple(map(int, np.argwhere(wrong)[0]))
            entry = f", entry {list(place)}," if place else ""
            example = Example({key: x for key, x in self.values.items() if not isinstance(key, Index)})
            raise Counterexample(
                f"{what}{entry} is {derived[place]:.12g} as derived, but {expected[place]:.12g} by brute force, a "
                f"difference of {gap[place]:.3g}, at\n{indented(example)}",
                example,
                float(derived[place]),
                float(expected[place]),
            )
