"""The scalars of a model as a user writes them: `s @ J @ s`, `s.sum()` and αN."""

from collections.abc import Sequence

import sympy as sp
from sympy.printing.printer import Printer

from replicatk.language import words
from replicatk.language.formulas.printers import LatexPaper, Paper, PlainPaper, with_signs
from replicatk.language.functions import Grouped
from replicatk.language.nodes import ONES, Component, Inner, Leaf, Member, Pairing, Sitewise
from replicatk.language.sums import PatternSum
from replicatk.language.symbols import Declared, MatrixSymbol, N, StateSymbol, TensorSymbol, VectorSymbol, declared
from replicatk.language.text import is_latex, unused_name

# The places of the terms in a Hamiltonian.
_COUPLING, _PATTERNS, _MEAN_FIELD, _SITE_TERM, _FIELD, _CONSTANT = range(6)


class _Written(Paper):
    # The index of the sites, inside a sum over them.
    site: str | None = None

    def _print(self, expr: object, **keywords: object) -> str:
        if isinstance(expr, Inner):
            return self._inner(expr)
        if isinstance(expr, PatternSum):
            return self._over_patterns(*expr.displayed("mu"))
        if isinstance(expr, sp.Expr) and (counts := _counts(expr)):
            return self._print(expr.xreplace(counts))
        return super()._print(expr, **keywords)

    def _over_patterns(self, body: sp.Expr, indices: Sequence[sp.Symbol]) -> str:
        raise NotImplementedError

    def _inner(self, inner: Inner) -> str:
        left, word, right = inner.left, inner.word, inner.right
        if not word and ONES in (left, right):
            return self._over_sites(Component(word, right if left == ONES else left))
        # (W left)·right is right·W left, and also left·Wᵀright.
        sign, reverse = words.transpose(word)
        if sign == 1 and str(reverse).count(".T") <= str(word).count(".T"):
            word = reverse
        else:
            left, right = right, left
        matrices = [words.text(word, self)] if word else []
        return self._between(self._print(left), matrices, self._print(right))

    def _over_sites(self, component: sp.Expr) -> str:
        raise NotImplementedError

    def _between(self, left: str, matrices: list[str], right: str) -> str:
        raise NotImplementedError


class _PlainWritten(_Written, PlainPaper):
    def _over_patterns(self, body: sp.Expr, indices: Sequence[sp.Symbol]) -> str:
        return f"Sum({', '.join(map(self._print, [body, *indices]))})"

    def _over_sites(self, component: sp.Expr) -> str:
        return f"{self.parenthesize(component, sp.printing.precedence.PRECEDENCE['Pow'])}.sum()"

    def _between(self, left: str, matrices: list[str], right: str) -> str:
        return f"({' @ '.join([left, *matrices, right])})"


class _LatexWritten(_Written, LatexPaper):
    def _print(self, expr: object, **keywords: object) -> str:
        if self.site and isinstance(expr, Component) and not expr.word and isinstance(expr.base, VectorSymbol | Member):
            light = self._print(expr.base).replace(r"\boldsymbol", "")
            return f"{{{light}}}_{{{self.site}}}"
        return super()._print(expr, **keywords)

    def _over_patterns(self, body: sp.Expr, indices: Sequence[sp.Symbol]) -> str:
        return rf"\sum_{{{','.join(map(self._print, indices))}}} {self._print(body)}"

    def _over_sites(self, component: sp.Expr) -> str:
        if any(x.word or not isinstance(x.base, VectorSymbol | Member) for x in component.atoms(Component)):
            return self._between(r"\mathbf{1}", [], self._print(Sitewise(component)))
        taken = {x.name for x in component.free_symbols if not isinstance(x, Declared)} | {self.site or ""}
        outer, self.site = self.site, unused_name(["i", "j", "k", "l"], taken)
        text = rf"\sum_{self.site} {self._print(Grouped(component) if component.is_Add else component)}"
        self.site = outer
        return text

    def _between(self, left: str, matrices: list[str], right: str) -> str:
        return rf"{left} \cdot " + r" \, ".join([*matrices, right])

    def _arranged(self, factors: list[sp.Expr]) -> list[sp.Expr]:
        """An inner product needs brackets unless it is the last factor and the only one of its kind."""
        ordered = super()._arranged(factors)
        if not any(isinstance(x, Inner) for x in ordered[:-1]):
            return ordered
        return [Grouped(x) if isinstance(x, Inner) else x for x in ordered]


def _kind(term: sp.Expr) -> tuple[int, int]:
    """The place of a term in a Hamiltonian, and for a coupling the number of spins that it joins."""
    if tensors := declared(TensorSymbol, term):
        return _COUPLING, max(int(tensor.order) for tensor in tensors)
    if declared(MatrixSymbol, term):
        return _COUPLING, 2
    if term.has(PatternSum):
        return _PATTERNS, 0
    if not declared(StateSymbol, term):
        return _CONSTANT, 0
    sums = sp.Add.make_args(term.as_independent(Leaf, as_Add=False)[1])
    products = [x.as_independent(Leaf, as_Add=False)[1] for x in sums]
    pairings = [x for x in products if isinstance(x, Pairing)]
    if len(pairings) < len(products):
        return _MEAN_FIELD, 0
    sides = [[side for side in (x.left, x.right) if declared(StateSymbol, side)] for x in pairings]
    return _FIELD if all(len(own) == 1 and isinstance(own[0], StateSymbol) for own in sides) else _SITE_TERM, 0


def energy_text(energy: sp.Expr, like: Printer) -> str:
    """SymPy forgets the order of a sum. So the terms come as in a paper, from the couplings down to the fields."""
    printer, terms = written_printer(like), []
    for term in sp.Add.make_args(energy):
        is_negative = bool(term.as_coeff_Mul()[0] < 0)
        size = -term if is_negative else term
        text = printer._print(Grouped(size) if size.is_Add else size)
        terms.append((_kind(term), str(term.as_independent(Leaf, as_Add=False)[1]), text, is_negative))
    return with_signs((text, is_negative) for *_, text, is_negative in sorted(terms))


def _counts(expr: sp.Expr) -> dict[sp.Expr, sp.Expr]:
    """Each factor such as αN that is rounded at finite N, with what the user wrote."""
    written = {x: x.args[0] - sp.S.Half for x in sp.Mul.make_args(expr) if isinstance(x, sp.floor)}
    return {x: count for x, count in written.items() if N in sp.Mul.make_args(count)}


def written_printer(like: Printer) -> Printer:
    """For the same medium as another printer."""
    return _LatexWritten() if is_latex(like) else _PlainWritten()
