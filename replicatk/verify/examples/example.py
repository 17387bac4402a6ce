"""One point at which a claim has a value: sizes, parameters, disorder and states."""

from collections.abc import Iterator, Mapping
from fractions import Fraction
from typing import TypeAlias

import numpy as np
import sympy as sp

from replicatk.errors import InvalidInput
from replicatk.language.given import check_bare_numbers
from replicatk.language.nodes import Component
from replicatk.language.symbols import N
from replicatk.language.vectors import NonScalar
from replicatk.verify.evaluation import balls
from replicatk.verify.evaluation.arithmetic import FLOATS
from replicatk.verify.examples.scope import Scope, keeps_assumptions

# The digits of an irrational result. An example keeps more of an irrational value, so that those are right.
RESULT_DIGITS, _KEPT_DIGITS = 50, 60

# What an example holds under a name: a number, an array of numbers, or a function.
ExampleValue: TypeAlias = Fraction | balls.Ball | np.ndarray | sp.Lambda


def exact_number(value: object) -> Fraction:
    """A float is the decimal that was typed, and a string such as "1/3" is that fraction."""
    try:
        return Fraction(str(value))
    except (ValueError, ZeroDivisionError):
        if isinstance(value, sp.Expr) and value.is_number and value.is_real:
            return Fraction(str(value.evalf(_KEPT_DIGITS)))
        raise InvalidInput(f"a value must be a real number, or a fraction such as '1/3', not {value!r}.") from None


def fixed_values(given: Mapping[sp.Symbol, object]) -> dict[str, Fraction]:
    """The user's values of some parameters, exact and by name."""
    for symbol, value in given.items():
        if not keeps_assumptions(symbol, exact_number(value)):
            raise InvalidInput(f"`{symbol}` = {value} breaks the assumptions of that symbol. Change one or the other.")
    return {symbol.name: exact_number(value) for symbol, value in given.items()}


class Example(Mapping[str, ExampleValue]):
    """Exact values of sizes, parameters, disorder and states, at which an expression can be evaluated.

    Parameters
    ----------
    values : dict
        A number or an array for each name. A text such as "1/3" is that fraction. Patterns are rows, and a tensor lists
        its entries for i₁ < … < i_p in order.

    Examples
    --------
    >>> import replicatk as rk
    >>> v = rk.Vector("v")
    >>> example = rk.verify.Example({"N": 2, "v": [1, "1/2"]})
    >>> example[v].tolist()
    [Fraction(1, 1), Fraction(1, 2)]
    """

    def __init__(self, values: Mapping[str, object]) -> None:
        self._values = {_name(key): _read(value) for key, value in values.items()}

    def __getitem__(self, key: str | sp.Basic | NonScalar) -> ExampleValue:
        """By name, or by the symbol, vector, patterns or matrix itself."""
        return self._values[_name(key)]

    def __iter__(self) -> Iterator[str]:
        return iter(self._values)

    def __len__(self) -> int:
        return len(self._values)

    def __eq__(self, other: object) -> bool:
        return isinstance(other, Example) and repr(self) == repr(other)

    def __reduce__(self) -> tuple[object, ...]:
        return Example, ({name: _plain(value) for name, value in self.items()},)

    def value(self, expr: sp.Expr | NonScalar) -> sp.Expr | sp.Matrix:
        """Evaluate an expression at this example.

        Parameters
        ----------
        expr : expression, vector or matrix
            The example must have a value for everything in it.

        Returns
        -------
        sympy.Expr or sympy.Matrix
            It is exact if it is rational, and has 50 digits otherwise.

        Examples
        --------
        >>> import replicatk as rk
        >>> v = rk.Vector("v")
        >>> example = rk.verify.Example({"N": 2, "v": [1, "1/2"]})
        >>> example.value(v @ v / rk.N)
        5/8
        """
        result = Scope([expr]).explicit(self)(expr)
        if not np.ndim(result):
            return balls.as_sympy(result, RESULT_DIGITS)
        return sp.Matrix(np.frompyfunc(lambda x: balls.as_sympy(x, RESULT_DIGITS), 1, 1)(result))

    def floats(self) -> dict[str, float | np.ndarray]:
        """The same values in floating point, to pass to a simulation.

        Returns
        -------
        dict of str to float or numpy.ndarray
            The values by name.

        Examples
        --------
        >>> import replicatk as rk
        >>> rk.verify.Example({"N": 2, "v": [1, "1/2"]}).floats()["v"]
        array([1. , 0.5])
        """
        return {name: FLOATS.number(x) for name, x in self.items() if not isinstance(x, sp.Lambda)}

    def __repr__(self) -> str:
        return f"rk.verify.Example({ ({name: _plain(value) for name, value in self.items()})!r})"

    def __str__(self) -> str:
        ordered = sorted(self.items(), key=lambda item: (item[0] != N.name, getattr(item[1], "ndim", 0), item[0]))
        return "\n".join(f"{name} = {_plain(value)}".replace("'", "") for name, value in ordered)


def _name(key: object) -> str:
    component = getattr(key, "component", None)
    symbol = component.base if isinstance(component, Component) and not component.word else key
    return str(getattr(symbol, "hidden", getattr(symbol, "symbol", symbol)))


def _read(value: object) -> ExampleValue:
    if isinstance(value, sp.Lambda):
        return value
    check_bare_numbers(value, "a value of the example")
    read_each = np.frompyfunc(lambda x: x if isinstance(x, balls.Ball) else exact_number(x), 1, 1)
    return read_each(np.array(value, dtype=object))


def _plain(value: ExampleValue) -> object:
    """As it can be typed."""
    if isinstance(value, np.ndarray):
        return [_plain(entry) for entry in value]
    if isinstance(value, balls.Ball):
        return str(balls.as_sympy(value, _KEPT_DIGITS))
    if isinstance(value, Fraction):
        return int(value) if value.denominator == 1 else str(value)
    return value
