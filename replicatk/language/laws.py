"""The arguments `values=` and `weights=`, which list the law of one entry of a vector."""

from collections.abc import Mapping, Sequence, Set

import sympy as sp

from replicatk.errors import InvalidInput
from replicatk.language.given import check_bare_numbers
from replicatk.language.symbols import N, as_scalar, n, parameters_of, t, with_exact_decimals

Listed = Sequence[sp.Expr | float]

# Weights that were kept in single precision sum to 1 no better than this.
_SUM_TOLERANCE = 1e-6
# A float that is within rounding of a fraction with at most this denominator stands for it, as 1/3 or 1 - 0.7 do.
_SMALL_DENOMINATOR, _ROUNDING = 10**4, 1e-14


def listed_law(values: Listed | None, weights: Listed | None, name: str, is_prior: bool = False) -> sp.Tuple:
    """What a `ListedSymbol` holds: the values, exact and sorted, and each in a pair with its weight if those matter.

    Equal weights are the default for disorder. A prior keeps them, because without one Z is the plain sum.
    """
    if values is None:
        if weights is not None:
            raise InvalidInput(f"`weights` of `{name}` are the probabilities of listed values. Give `values=` too.")
        return sp.Tuple()
    entries = _read_values(values, name)
    if weights is not None:
        if isinstance(values, Set | Mapping):
            raise InvalidInput(f"the values of `{name}` need an order to match their weights. Give them as a tuple.")
        probabilities = _read_weights(weights, len(entries), name)
        if is_prior or any(weight != sp.Rational(1, len(entries)) for weight in probabilities):
            pairs = sorted(zip(entries, probabilities, strict=True), key=lambda x: list(map(sp.default_sort_key, x)))
            return sp.Tuple(*(sp.Tuple(*pair) for pair in pairs))
    return sp.Tuple(*sorted(entries, key=sp.default_sort_key))


def check_probabilities(weights: Sequence[sp.Expr], name: str, where: str = "") -> None:
    """Refuse weights that are known to be no probabilities. `where` tells the values of their parameters."""
    for weight in weights:
        is_real = weight.is_real if weight.is_number else weight.is_real is not False
        if not is_real or weight.is_negative:
            raise InvalidInput(
                f"{where}`{name}` has the weight {weight.evalf(6)}. Weights are probabilities, so none may be "
                "negative, complex or infinite."
            )
    total = sp.expand(sp.Add(*weights))
    if total.is_number and abs(total - 1) > _SUM_TOLERANCE:
        raise InvalidInput(
            f"{where}the weights of `{name}` sum to {float(total):.8g}. They are probabilities, so divide "
            "them by their sum."
        )


def _read_values(values: Listed, name: str) -> list[sp.Expr]:
    check_bare_numbers(values, f"`values` of `{name}`")
    given = values if sp.utilities.iterables.iterable(values) else []
    entries = [as_scalar(value, f"each value of `{name}`") for value in given]
    if not entries or any(entry.is_real is False or entry is sp.nan for entry in entries):
        raise InvalidInput(
            f"`values={values}` of `{name}` must list real numbers, such as (-1, 1). Omit it for Gaussian entries."
        )
    return [with_exact_decimals(entry) for entry in entries]


def _read_weights(weights: Listed, count: int, name: str) -> list[sp.Expr]:
    check_bare_numbers(weights, f"`weights` of `{name}`")
    is_ordered = sp.utilities.iterables.iterable(weights) and not isinstance(weights, Set | Mapping)
    given = [as_scalar(weight, f"each weight of `{name}`") for weight in weights] if is_ordered else []
    if len(given) != count:
        raise InvalidInput(
            f"`{name}` has {count} values, so `weights` must list {count} probabilities in the same order, "
            f"not {weights!r}."
        )
    for weight in given:
        if weight.free_symbols != parameters_of(weight) or weight.has(N, n, t):
            raise InvalidInput(
                f"the weight `{weight}` of `{name}` may hold only parameters, and not `rk.N`, `rk.n` or `rk.t`."
            )
    exact = [weight.xreplace({x: _meant_by(x) for x in weight.atoms(sp.Float)}) for weight in given]
    check_probabilities(exact, name)
    total = sp.expand(sp.Add(*exact))
    return [weight / total for weight in exact] if total.is_Rational else exact


def _meant_by(number: sp.Float) -> sp.Rational:
    decimal = with_exact_decimals(number)
    fraction = decimal.limit_denominator(_SMALL_DENOMINATOR)
    return fraction if abs(fraction - decimal) <= _ROUNDING * abs(decimal) else decimal
