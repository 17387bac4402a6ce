"""Numbers as users give them: parameter values, from keywords and from `params=`, and numeric options."""

import functools
import math
import numbers
import sys
import unicodedata
from collections.abc import Callable, Collection, Iterable, Mapping
from decimal import Decimal
from fractions import Fraction
from typing import SupportsFloat, SupportsInt, TypeAlias, TypeGuard, TypeVar, cast

import numpy as np
import sympy as sp

from replicatk.errors import InvalidInput, UnsupportedModel
from replicatk.language.given import check_bare_numbers
from replicatk.language.indices import rounded
from replicatk.language.symbols import N, exact_decimal, free_symbols, t
from replicatk.runtime.memory import require_memory
from replicatk.semantics.overflow.rewriting import stable

Values = Mapping[sp.Symbol, float]
# What the user passed as keywords and as `params=`, before any of it is checked.
Keywords: TypeAlias = Mapping[str, object]
GivenParams: TypeAlias = Mapping[sp.Symbol | str, object] | None
GivenValues: TypeAlias = tuple[Keywords, GivenParams]
Given = TypeVar("Given")
# Where a value was given: 0 for a keyword or 1 for `params`, and then its key there.
Argument: TypeAlias = tuple[int, sp.Symbol | str]

# What users try in the place of `rng`, of `T` and of 1/T, in lower case.
_NAMES_OF_SEED = ("seed", "random_seed", "random_state")
_NAMES_OF_T = ("temp", "temperature", "kt", "kbt")
_NAMES_OF_BETA = ("beta", "β", "inverse_temperature", "inv_temp")
# Below the first `tol` rounding takes over, and above the second an estimate of the error says little.
_TIGHTEST, _LOOSEST = 1e-12, 0.1
# A real function that is written with complex terms keeps an imaginary part of up to this share, by rounding.
_IMAGINARY_ROUNDING = 1e-12
_ASSUMPTIONS: dict[str, Callable[[float], bool]] = {
    "positive": lambda x: x > 0,
    "negative": lambda x: x < 0,
    "nonnegative": lambda x: x >= 0,
    "nonpositive": lambda x: x <= 0,
    "nonzero": lambda x: x != 0,
    "integer": lambda x: x % 1 == 0,
    "even": lambda x: x % 2 == 0,
    "odd": lambda x: x % 2 == 1,
}


def match(
    symbols: Collection[sp.Symbol], keywords: Mapping[str, Given], params: Mapping[sp.Symbol | str, Given] | None
) -> dict[sp.Symbol, Given]:
    """Pair what the user passed with the symbols that it names."""
    if not isinstance(params, Mapping | None):
        raise InvalidInput(f"`params` must be a dict from symbols to values, not {params!r}.")
    found = {}
    for key, value in [*keywords.items(), *(params or {}).items()]:
        name = getattr(key, "name", str(key))
        candidates = [symbol for symbol in symbols if symbol.name == name]
        if not candidates:  # Python normalises identifiers, so the keyword `ϕ` arrives as `φ`.
            candidates = [symbol for symbol in symbols if unicodedata.normalize("NFKC", symbol.name) == name]
        if not candidates:
            cure = _what_was_meant(name, symbols)
            raise InvalidInput(f"`{name}` is neither an option nor a parameter. {_listing(symbols)}{cure}")
        symbol = candidates[0]
        if symbol in found:
            raise InvalidInput(f"the parameter `{name}` was given twice. Pass it once.")
        found[symbol] = value
    return found


def _what_was_meant(name: str, symbols: Collection[sp.Symbol]) -> str:
    """A hint for a name that is no parameter."""
    word = name.lower()
    if word in _NAMES_OF_SEED:
        return " A seed is passed as `rng=`."
    if name != "T" and word not in _NAMES_OF_T + _NAMES_OF_BETA:
        return ""
    hint = " The temperature is passed as `T=`"
    hint += f", so write T = 1/{name}." if word in _NAMES_OF_BETA else "."
    if not any(symbol.name == "T" for symbol in symbols):
        hint = " A motion has noise if it is declared with `temperature=rk.T`." + (hint if name != "T" else "")
    return hint


def _is_list(value: object) -> TypeGuard[Collection[object]]:
    return isinstance(value, list | tuple | range) or getattr(value, "ndim", 0) == 1


def listed(keywords: Keywords, params: GivenParams) -> dict[Argument, list[object]]:
    """The parameters that are given as lists."""
    found = {}
    for place, given in enumerate([keywords, params]):
        for name, value in given.items() if isinstance(given, Mapping) else []:
            if _is_list(value):
                # A Python number in a list takes the room of five doubles.
                require_memory(5 * len(value), f"the list for `{name}`", "Shorten it.")
                check_bare_numbers(value, f"the list for `{name}`")
                found[place, name] = value.tolist() if hasattr(value, "tolist") else list(value)
                if not found[place, name]:
                    raise InvalidInput(f"the list for `{name}` is empty. Give it at least one value.")
    return found


def chosen(keywords: Keywords, params: GivenParams, entries: Iterable[tuple[Argument, object]]) -> GivenValues:
    """The keywords and `params`, with one value in the place of each list."""
    for (place, name), value in entries:
        if place == 0:
            keywords = {**keywords, name: value}
        else:
            params = {**(params or {}), name: value}
    return keywords, params


def require(needed: Collection[sp.Symbol], given: Collection[sp.Symbol], known: Collection[sp.Symbol]) -> None:
    """Refuse to go on unless each of `needed` is `given`. The error lists the `known` parameters."""
    if missing := sorted(f"`{symbol.name}`" for symbol in needed if symbol not in given):
        raise InvalidInput(
            f"no value for {', '.join(missing)}. {_listing(known)} Pass each as a keyword, or as "
            "`params={symbol: value}` if Python or an option has taken its name."
        )


def _listing(symbols: Collection[sp.Symbol]) -> str:
    names = ", ".join(sorted(symbol.name for symbol in symbols))
    return f"The parameters are: {names}." if names else "This model has no parameters."


def _is_real(value: object) -> TypeGuard[SupportsFloat]:
    if isinstance(value, sp.Expr) and value.is_number and value.is_real:
        return True
    return isinstance(value, numbers.Real | Decimal)


def real_number(value: object, role: str) -> float:
    """One finite float, from any of Python's, NumPy's or SymPy's numbers."""
    check_bare_numbers(value, role)
    if getattr(value, "ndim", None) == 0:
        value = np.asarray(value).item()
    if isinstance(value, int | Fraction) and not -sys.float_info.max <= value <= sys.float_info.max:
        raise InvalidInput(f"{role} is beyond the range of a double, which ends at 1.8e308. Use a smaller one.")
    if not _is_real(value) or not math.isfinite(value):
        is_several = isinstance(value, list | range | np.ndarray)
        cure = " rk.sweep() runs a call for each of several values." if is_several else ""
        raise InvalidInput(f"{role} must be one finite real number, not {value!r}.{cure}")
    return float(value)


def positive_number(value: object, role: str) -> float:
    """A `real_number` above 0."""
    if (number := real_number(value, role)) <= 0:
        raise InvalidInput(f"{role} must be positive, not {value!r}.")
    return number


def tolerance(value: object) -> float:
    """The option `tol` of an integration."""
    if not _TIGHTEST <= (number := real_number(value, "`tol`")) <= _LOOSEST:
        raise InvalidInput(
            f"`tol` must lie between {_TIGHTEST}, where rounding takes over, and {_LOOSEST}; got {value!r}."
        )
    return number


def whole_number(value: object, role: str, minimum: int = 1) -> int:
    """An int, which may have been written as 1e6."""
    if not (number := real_number(value, role)).is_integer() or number < minimum:
        raise InvalidInput(f"{role} must be a whole number of at least {minimum}, not {value!r}.")
    return int(cast(SupportsInt, value))  # `number`, as a float, would round a large seed


def checked(symbol: sp.Symbol, value: object) -> float:
    """A value that keeps the symbol's assumptions, which the algebra may have used."""
    number = real_number(value, f"the parameter `{symbol.name}`")
    assumed = symbol.assumptions0
    for assumption, holds in _ASSUMPTIONS.items():
        if assumed.get(assumption) and not holds(number):
            raise InvalidInput(
                f"`{symbol.name}` was declared {assumption}, but its value is {value}. Change one or the other."
            )
    return number


def varied(symbols: Collection[sp.Symbol], vary: sp.Symbol | str, between: object) -> tuple[sp.Symbol, float, float]:
    """The parameter that `vary` names, and the lower and the upper end of its range."""
    (symbol,) = match(symbols, {}, {vary: None})
    check_bare_numbers(between, "`between`")
    ends = np.array(between, dtype=object)
    if ends.shape != (2,) or ends[0] == ends[1]:
        raise InvalidInput(f"`between` must be two different values of `{symbol}`, not {between!r}.")
    low, high = sorted(checked(symbol, end) for end in ends)
    return symbol, low, high


_exact_decimal = functools.lru_cache(maxsize=1024)(exact_decimal)


def exact(values: Values) -> dict[sp.Symbol, sp.Expr]:
    """The values as the decimals that the user typed."""
    return {symbol: _exact_decimal(value) for symbol, value in values.items()}


def with_values(expr: sp.Expr, values: Values) -> sp.Expr:
    """The expression with the `exact` value of each of its parameters that has one."""
    own = tuple((symbol, values[symbol]) for symbol in free_symbols(expr) if symbol in values)
    return _substituted(expr, own) if own else expr


@functools.lru_cache(maxsize=1024)
def _substituted(expr: sp.Expr, values: tuple[tuple[sp.Symbol, float], ...]) -> sp.Expr:
    return expr.xreplace(exact(dict(values)))


def value_of(expr: sp.Expr, values: Values, role: str = "") -> float:
    """The float that a scale or a listed value stands for. An error puts `role` before the expression."""
    if expr in values:
        return float(values[expr])
    number = with_values(expr, values)
    if number.is_Rational:
        return number.p / number.q
    return real_number(number, f"{role} `{expr}`".strip())


@functools.lru_cache(maxsize=64)
def function_of_time(expr: sp.Expr, role: str) -> Callable[[np.ndarray], np.ndarray]:
    """An expression in `t` alone as a function of an array, by NumPy and SciPy. NaN marks a complex value."""
    if not expr.has(t) and expr.is_number:
        return lambda times: np.full(np.shape(times), float(expr) if expr.is_extended_real else np.nan)
    if expr.atoms(sp.core.function.AppliedUndef):
        raise UnsupportedModel(f"{role} `{expr}` holds an undefined function. Write it with a definite one.")

    function: Callable[[np.ndarray], np.ndarray]

    def evaluated(times: np.ndarray) -> np.ndarray:
        with np.errstate(all="ignore"):
            values = np.broadcast_to(function(times), np.shape(times))
            is_real = np.abs(values.imag) <= _IMAGINARY_ROUNDING * np.abs(values.real)
            return np.where(is_real, values.real, np.nan).astype(float)

    try:
        function = sp.lambdify(t, stable(expr), ["scipy", "numpy"])
        evaluated(np.ones(2))
    except (NameError, TypeError, ValueError, NotImplementedError) as error:
        raise UnsupportedModel(
            f"{role} `{expr}` cannot be evaluated on an array of times. Write it with functions that SciPy has."
        ) from error
    return evaluated


_rounded = functools.lru_cache(maxsize=256)(rounded)


def pattern_count(count: sp.Expr, values: Values, role: str = "the pattern count") -> int:
    """The number of patterns at these values. The product αN is exact, so 0.29 · 100 is 29."""
    if count.is_Integer and count.p > 0:
        return count.p
    number = with_values(_rounded(count), values)
    if not number.is_Integer or number.p < 1:
        raise InvalidInput(
            f"{role} `{count}` comes out as {float(with_values(count, values)):g}. "
            "Choose values that make it a whole number of at least 1."
        )
    return int(number)


def site_count(size: sp.Expr, values: Values) -> int:
    """The number of sites of a species, which is rounded as a count of patterns is."""
    return int(values[N]) if size == N else pattern_count(size, values, "the size")
