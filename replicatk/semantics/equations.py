"""A printable, ordered map from quantities to their rates or values."""

from collections.abc import Iterable, Iterator, Mapping
from typing import TypeAlias, TypeVar

import sympy as sp
from sympy.printing.printer import Printer

from replicatk.language.nodes import Leaf
from replicatk.language.printing import Printable
from replicatk.language.symbols import MultiplierSymbol
from replicatk.language.text import is_latex
from replicatk.language.vectors import VectorExpr
from replicatk.semantics.names import Labels, named

# One side of an equation of motion.
Side: TypeAlias = sp.Expr | VectorExpr
Value = TypeVar("Value", bound=Side)


class WhiteNoise(Leaf):
    """For display: independent noise of variance 2·temperature at each site."""

    def _sympystr(self, printer: Printer) -> str:
        return f"noise({printer._print(self.args[0])})"

    def _latex(self, printer: Printer) -> str:
        return rf"\sqrt{{{printer._print(2 * self.args[0])}}} \, \dot{{\boldsymbol{{W}}}}"


class _Noisy(Printable):
    def __init__(self, drift: Side, noise: WhiteNoise) -> None:
        self.parts = (drift, noise)

    def _text(self, printer: Printer) -> str:
        return " + ".join(map(printer._print, self.parts))


class Equations(Printable, Mapping[Side, Value]):
    """Maps each quantity to its time derivative. `definitions` gives the multipliers that appear in those."""

    # The left side of an equation.
    _latex_form, _plain_form = r"\frac{{d}}{{dt}} {}", "d/dt {}"

    def __init__(
        self,
        rates: Iterable[tuple[Side, Value]],
        definitions: Iterable[tuple[Side, Value]] = (),
        noise: Mapping[Side, WhiteNoise] | None = None,
    ) -> None:
        self._rates = dict(rates)
        self.definitions = dict(definitions)
        self._noise = dict(noise or {})

    def __getitem__(self, quantity: Side) -> Value:
        return self._rates[quantity]

    def __iter__(self) -> Iterator[Side]:
        return iter(self._rates)

    def __len__(self) -> int:
        return len(self._rates)

    def _text(self, printer: Printer) -> str:
        form = self._latex_form if is_latex(printer) else self._plain_form
        shown = self._rates | {q: _Noisy(self._rates[q], noise) for q, noise in self._noise.items()}
        rates = [(form.format(printer._print(q)), rate) for q, rate in shown.items()]
        return aligned([*rates, *((printer._print(q), value) for q, value in self.definitions.items())], printer)


class Updates(Equations[Value]):
    """Maps each quantity to its value one step later."""

    _latex_form = _plain_form = "{}(t + 1)"


class Relations(Equations[sp.Expr]):
    """Maps each quantity to what it equals."""

    _latex_form = _plain_form = "{}"


def displayed(
    rates: Iterable[tuple[sp.Expr, sp.Expr]], multipliers: Iterable[tuple[sp.Expr, sp.Expr]], labels: Labels
) -> Equations:
    """Equations between inner products, under the names of the overlaps."""
    rows = []
    for variable, rate in rates:
        norm, quantity = named(variable, labels).as_independent(Leaf, as_Add=False)
        rows.append((quantity, gathered(sp.Add(*(term / norm for term in sp.Add.make_args(named(rate, labels)))))))
    return Equations(rows, ((g, named(value, labels)) for g, value in multipliers))


def aligned(rows: Iterable[tuple[str, sp.Basic | Printable]], printer: Printer) -> str:
    """One equation to a line."""
    if not is_latex(printer):
        return "\n".join(f"{left} = {printer._print(right)}" for left, right in rows)
    lines = r" \\ ".join(f"{left} &= {printer._print(right)}" for left, right in rows)
    return rf"\begin{{aligned}} {lines} \end{{aligned}}"


def gathered(rate: sp.Expr) -> sp.Expr:
    """Bracket the terms that share a compound factor, as in −g (m − m̃)."""
    groups: dict[sp.Expr, list[sp.Expr]] = {}
    for term in sp.Add.make_args(rate):
        factors = sp.Mul.make_args(term)
        shared = sp.Mul(*(f for f in factors if isinstance(f, sp.Add | sp.Subs | MultiplierSymbol)))
        groups.setdefault(shared, []).append(term / shared)
    loose = groups.pop(sp.S.One, [])
    return sp.Add(*loose, *(_bracketed(shared, sp.Add(*terms)) for shared, terms in groups.items()))


def _bracketed(shared: sp.Expr, terms: sp.Expr) -> sp.Expr:
    return sp.Mul(shared, *sp.Mul.make_args(sp.gcd_terms(terms, isprimitive=False, clear=False, fraction=False)))
