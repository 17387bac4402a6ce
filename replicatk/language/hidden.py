"""Hidden neurons: scalars with an equation of motion of their own."""

from dataclasses import dataclass
from typing import overload

import sympy as sp
from sympy.printing.printer import Printer

from replicatk.errors import ShapeError
from replicatk.language.indices import CyclicDelta, Index, Position, unreduced
from replicatk.language.nodes import Leaf
from replicatk.language.patterns import Subscripted
from replicatk.language.symbols import HiddenSymbol, RandomSymbol

_INDEX_NAMES = ("mu", "nu", "rho", "kappa")


def standard_indices(periods: tuple[sp.Expr, ...]) -> tuple[Index, ...]:
    """The indices of a family's general member."""
    if len(periods) > len(_INDEX_NAMES):
        raise ShapeError(f"a hidden variable or a memory has at most {len(_INDEX_NAMES)} free indices. Sum over some.")
    return tuple(Index(name, period) for name, period in zip(_INDEX_NAMES, periods, strict=False))


class Neuron(Leaf):
    """One hidden variable, with a position for each index of its family."""

    is_symbol = True  # see `Pairing`

    def __new__(cls, symbol: HiddenSymbol, *positions: sp.Expr | int) -> "Neuron":
        return sp.Expr.__new__(cls, symbol, *map(Position, positions, symbol.periods))

    @classmethod
    def general(cls, symbol: HiddenSymbol) -> "Neuron":
        """The member with the standard indices, which stands for its whole family."""
        return cls(symbol, *standard_indices(symbol.periods))

    @property
    def symbol(self) -> HiddenSymbol:
        return self.args[0]

    @property
    def positions(self) -> tuple[sp.Expr, ...]:
        return self.args[1:]

    @property
    def selection(self) -> dict[Index, sp.Expr]:
        """The index values that turn the general member into this one."""
        return dict(zip(standard_indices(self.symbol.periods), self.positions, strict=True))

    @property
    def _diff_wrt(self) -> bool:
        return True

    def _eval_derivative(self, variable: sp.Expr) -> sp.Expr:
        if not isinstance(variable, Neuron) or variable.symbol != self.symbol:
            return sp.S.Zero
        triples = zip(self.positions, variable.positions, self.symbol.periods, strict=True)
        return sp.Mul(*(CyclicDelta(mine - theirs, period) for mine, theirs, period in triples))

    def _subscripts(self, printer: Printer) -> str:
        return ", ".join(printer._print(unreduced(position)) for position in self.positions)

    def _sympystr(self, printer: Printer) -> str:
        return printer._print(self.symbol) + (f"[{self._subscripts(printer)}]" if self.positions else "")

    def _latex(self, printer: Printer) -> str:
        return f"{{{printer._print(self.symbol)}}}" + (f"_{{{self._subscripts(printer)}}}" if self.positions else "")


@dataclass(frozen=True, repr=False)
class HiddenLayer(Subscripted[sp.Expr]):
    """One hidden variable for each pattern of a family."""

    hidden: HiddenSymbol
    symbol: RandomSymbol

    def _at(self, position: sp.Expr) -> sp.Expr:
        return Neuron(self.hidden, position)

    def _text(self, printer: Printer) -> str:
        return printer._print(self.hidden)


@overload
def Hidden(name: str, patterns: Subscripted) -> HiddenLayer: ...
@overload
def Hidden(name: str, patterns: None = None) -> Neuron: ...


def Hidden(name: str, patterns: Subscripted | None = None) -> HiddenLayer | Neuron:
    """Scalar variables that move along with the vectors, such as hidden neurons or the fatigue of a pattern.

    Parameters
    ----------
    name : str
        The name under which it prints and is recorded.
    patterns : Patterns, optional
        With patterns there is one variable `x[mu]` for each. Otherwise there is a single one.

    Returns
    -------
    family of sympy.Expr, or sympy.Expr
        The variables, which need a rate in `rk.Dynamics`.

    Examples
    --------
    >>> import replicatk as rk
    >>> sigma, xi = rk.Vector("sigma"), rk.Patterns("xi", count=10)
    >>> x, m, mu = rk.Hidden("x", xi), rk.overlap("m", xi, sigma), xi.index("mu")
    >>> rk.Dynamics({sigma: rk.Sum(xi[mu + 1] * x[mu], mu) - sigma, x[mu]: m[mu] - x[mu]})
    d/dt sigma = Sum(x[mu]*xi[mu + 1], mu) - sigma
    d/dt x[mu] = m[mu] - x[mu]
    """
    if patterns is None:
        return Neuron(HiddenSymbol(name, sp.Tuple(), 0))
    if not isinstance(patterns, Subscripted):
        raise ShapeError(
            f"`rk.Hidden` makes one variable for each of some `Patterns`, not for `{patterns}`. "
            f"A single variable is `rk.Hidden({name!r})`."
        )
    return HiddenLayer(HiddenSymbol(name, sp.Tuple(patterns.count), 0), patterns.symbol)


def as_neuron(value: object) -> Neuron | None:
    """A hidden variable as it is, and a whole layer as its general member."""
    if isinstance(value, HiddenLayer):
        return Neuron.general(value.hidden)
    return value if isinstance(value, Neuron) else None
