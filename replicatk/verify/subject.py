"""What the checks of a model share: typical examples, and the comparison of a derived value with brute force."""

import operator
import random
from collections.abc import Mapping, Sequence
from fractions import Fraction
from typing import Generic, TypeVar

import numpy as np
import sympy as sp

from replicatk.language.indices import Index
from replicatk.language.symbols import MultiplierSymbol, N, declared, t
from replicatk.semantics.hamiltonian import Hamiltonian
from replicatk.semantics.model import Dynamics
from replicatk.semantics.spin_dynamics import SpinDynamics
from replicatk.verify.evaluation.arithmetic import DECIMALS, FLOATS, Arithmetic, Evaluated
from replicatk.verify.evaluation.explicit import Explicit
from replicatk.verify.examples.drawing import completed
from replicatk.verify.examples.example import Example
from replicatk.verify.examples.scope import ExampleValues, Scope, keeps_assumptions
from replicatk.verify.failures import Counterexample, indented

# A check gets this many examples, each warmer than the one before, until brute force has a value at one.
ATTEMPTS = 6
# The first so many of them have parameters below 1. Later ones also try larger and negative values.
_PLAIN_ATTEMPTS = 2
# The relative error that is left to rounding: where a derivation does arithmetic on the model's floats, and where it is
# exact, so that only the differences of brute force are off.
_ROUNDING_OF_FLOATS, _ROUNDING_OF_FRACTIONS = 1e-12, 1e-40

Tested = TypeVar("Tested", bound=Dynamics | SpinDynamics | Hamiltonian, covariant=True)


class NotApplicable(Exception):
    """Why a check has nothing to check in this model."""


class NoValue(Exception):
    """Brute force has no finite value at this example, so another one is needed."""


def allowed_value(typical: Fraction, symbols: Sequence[sp.Symbol]) -> Fraction:
    """The typical value, or else its negative or a small whole number, as the assumptions of the symbols allow."""
    options = [typical, -typical, *map(Fraction, (3, 2, -3, -2, 1, 0))]
    return next((x for x in options if all(keeps_assumptions(symbol, x) for symbol in symbols)), typical)


class Subject(Generic[Tested]):
    """A model under test. Parameters that are not `fixed` get typical values, which are positive where allowed."""

    def __init__(self, model: Tested, expressions: Sequence[sp.Expr], fixed: Mapping[str, Fraction], seed: int) -> None:
        self.model, self.fixed, self.seed = model, fixed, seed
        whole = sp.Tuple(*expressions, t, N)
        # Multipliers are solved for, and the indices of a rate are run through.
        unbound = dict.fromkeys(declared(MultiplierSymbol, whole), sp.S.One)
        self.scope = Scope([whole.xreplace(unbound)], fixed=fixed, by_symbol=True)
        self.values: ExampleValues = {}
        self.attempt, self.is_approximate, self.is_repeated = 0, False, False
        self.rounding = _ROUNDING_OF_FLOATS if whole.has(sp.Float) else _ROUNDING_OF_FRACTIONS

    def nodes(self, usual: int) -> int:
        """How many a quadrature is to have. A check that asks is repeated with more before it may fail."""
        self.is_approximate = True
        return usual + usual // 2 if self.is_repeated else usual

    def example(self, size: int, count: int, arithmetic: Arithmetic = DECIMALS) -> Explicit:
        """With N = `size`, and `count` patterns wherever that is not fixed."""
        rng = random.Random(repr([self.seed, self.attempt, size, count]))
        values: ExampleValues = {}
        for name, symbols in self.scope.scalars.items():
            typical = Fraction(rng.randint(30, 90), 100)
            if self.attempt >= _PLAIN_ATTEMPTS:
                typical *= rng.choice([1, 1, 3, -1])
            values[name] = allowed_value(typical, symbols)
        # The time lies between two whole ones, with two steps of the past before it.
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

    def agree(self, what: str, derived: Evaluated, expected: Evaluated, tolerance: float) -> None:
        """To a `tolerance` that is relative for values above 1."""
        __tracebackhide__ = True
        difference = operator.sub(derived, expected)  # in their own arithmetic, which may have more digits
        gap, derived, expected = np.broadcast_arrays(*map(FLOATS.number, (difference, derived, expected)))
        if not np.isfinite(expected).all():
            raise NoValue
        wrong = ~(np.abs(gap) <= tolerance * max(1, np.abs(expected).max(initial=0)))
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
