"""A kernel that runs from a history, with its numbers put in so that two close time constants lose no digits."""

import functools
import itertools

import numpy as np
import sympy as sp

from replicatk.errors import InvalidInput
from replicatk.language.symbols import t
from replicatk.semantics.parameters import Values, exact, function_of_time

# Two weights cancel if their sum is below this share of one.
_CANCELLING = sp.Rational(1, 100)
# Far below the rounding of a double, so a formula that is 0/0 takes its limit.
_NUDGE = sp.Rational(1, 10**30)
# The limit is confirmed at these lags. None is a round number, where a kernel may jump.
_LAGS = np.geomspace(1.1e-4, 1.1e3, 24)
# There it must agree to the first share of each value, or the second of the largest. A pole would differ by a factor.
_AGREEMENT, _NEGLIGIBLE = 1e-9, 1e-12
# Each order of a 0/0 cancels the 30 digits of the nudge, so this many leave room for several.
_MOST_DIGITS = 300


def kernel_at(kernel: sp.Expr, values: Values) -> sp.Expr:
    """The kernel as an expression in `t` alone."""
    own = exact({symbol: value for symbol, value in values.items() if symbol in kernel.free_symbols})
    return _kernel_at(kernel, tuple(sorted(own.items(), key=str)))


@functools.lru_cache(maxsize=128)
def _kernel_at(kernel: sp.Expr, values: tuple[tuple[sp.Symbol, sp.Expr], ...]) -> sp.Expr:
    def nudged(size: sp.Expr) -> sp.Expr:
        return kernel.xreplace({x: value + (k + 1) * size * (abs(value) or 1) for k, (x, value) in enumerate(values)})

    if not (plain := nudged(sp.S.Zero)).has(sp.nan, sp.zoo):
        return _without_differences(plain)
    limit, other = _without_differences(nudged(_NUDGE)), nudged(2 * _NUDGE)
    if not limit.has(sp.nan, sp.zoo, sp.DiracDelta):
        precise = np.array(
            [complex(other.xreplace({t: sp.Rational(lag)}).evalf(maxn=_MOST_DIGITS)).real for lag in _LAGS]
        )
        found = function_of_time(limit, "the kernel")(_LAGS)
        if np.allclose(found, precise, rtol=_AGREEMENT, atol=_NEGLIGIBLE * np.abs(precise).max()):
            return limit
    raise InvalidInput(
        f"the kernel `{kernel}` divides by 0 at these values, and no limit was found. Write out its form for them."
    )


def _without_differences(kernel: sp.Expr) -> sp.Expr:
    """Floats have lost their digits already, and should go on showing that as noise."""
    return kernel.replace(lambda x: x.is_Add and x.has(t) and not x.has(sp.Float), _paired)


def _paired(total: sp.Expr) -> sp.Expr:
    """A eᵘ + B eᵛ = (eᵘ + eᵛ) [A + B + (A − B) tanh((u − v)/2)]/2, where A + B and u − v are exact."""
    terms = list(total.args)
    for first, second in itertools.combinations(total.args, 2):
        (a, u, power, rest), (b, v, other_power, other_rest) = _split(first), _split(second)
        if first in terms and second in terms and rest == other_rest and abs(a + b) < _CANCELLING * abs(a):
            gap = sp.expand_mul((u - v) / 2)
            terms = [term for term in terms if term not in (first, second)]
            terms.append(rest * (power + other_power) * (a + b + (a - b) * sp.tanh(gap)) / 2)
    return sp.Add(*terms)


def _split(term: sp.Expr) -> tuple[sp.Expr, sp.Expr, sp.Expr, sp.Expr]:
    """A, u, eᵘ and the rest of a term. A fractional power counts as an exponential."""
    weight, varying = term.as_independent(t, as_Add=False)
    factors = sp.Mul.make_args(varying)
    powers = [x for x in factors if isinstance(x, sp.exp) or (x.is_Pow and not x.exp.is_Integer)]
    exponent = sp.Add(*(x.exp * sp.log(x.base) for x in powers))
    return weight, exponent, sp.Mul(*powers), sp.Mul(*(x for x in factors if x not in powers))
