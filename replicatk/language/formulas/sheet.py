"""Equations in which what repeats has a name, with the list of those names."""

import itertools
from collections import Counter
from collections.abc import Iterable, Iterator, Sequence
from typing import NamedTuple

import sympy as sp
from sympy.printing.printer import Printer

from replicatk.language.formulas import signs
from replicatk.language.formulas.names import NameTable
from replicatk.language.formulas.printers import paper_printer
from replicatk.language.formulas.signs import Listed, Name, TiltedLog, TiltedMean, UnitGaussian
from replicatk.language.formulas.standard_form import StandardForm
from replicatk.language.formulas.tidy import length, tidy
from replicatk.language.functions import Grouped, LogRatio
from replicatk.language.measures import Variable
from replicatk.language.monomials import monomials
from replicatk.language.nodes import Leaf
from replicatk.language.symbols import MatrixSymbol, T, VectorSymbol
from replicatk.language.text import is_latex

Row = tuple[sp.Basic, sp.Basic]

# A denominator gets a name if it is longer than 1 − β(1 − q), and if that saves this many symbols and numbers.
_SHORT_DENOMINATOR, _SAVING = 4, 8


class Text(NamedTuple):
    """A printed line. `rest` starts with the sign at which lines are aligned."""

    left: str
    rest: str


class Sheet:
    """The `rows` equal those that were given, once the `definitions` are put back.

    No name looks like a symbol in the rows, or like one that is `taken`. With `keeps_limits`, ln(…)/n stays one node,
    which a script can evaluate at n = 0.
    """

    def __init__(self, rows: Iterable[Row], taken: Iterable[sp.Basic] = (), keeps_limits: bool = False) -> None:
        given = sp.Tuple(*(sp.Tuple(*row) for row in rows))
        vectors, others = sp.sift(taken, lambda x: isinstance(x, VectorSymbol | MatrixSymbol), binary=True)
        entries = (x for x in given.atoms(Variable) if x.details)
        self._names = NameTable([*given.free_symbols, *others], [*vectors, *entries])
        self.form = StandardForm(self._names)
        self._named: dict[sp.Expr, Name] = {}
        standard = self.form(given)
        named = self._with_names(standard if keeps_limits else _spelled_out(standard))
        both = sp.Tuple(named, sp.Tuple(*((name, value) for value, name in self._named.items())))
        shown, definitions = tidy(both)
        self.definitions: dict[sp.Basic, sp.Expr] = dict(definitions)
        self.rows: list[Row] = list(self._with_denominators(shown))

    def in_full(self, expr: sp.Basic) -> sp.Basic:
        """With the definitions and T put back."""
        for name, value in reversed(self.definitions.items()):
            expr = expr.xreplace({name: value})
        return expr.xreplace({self.form.scale: 1 / T if self.form.has_beta else T})

    def _name(self, value: sp.Expr, *choices: str) -> Name:
        if value not in self._named:
            self._named[value] = Name(self._names.new(*choices))
        return self._named[value]

    def _with_names(self, expr: sp.Basic) -> sp.Basic:
        """For the local fields, and for whatever is marked as an abbreviation."""
        if isinstance(expr, signs.Abbreviation):
            value, name = expr.args
            return self._name(self._with_names(value) if value.has(signs.Over) else value, name.name, name.name.upper())
        if expr.is_Add and (field := self._as_field(expr)) is not None:
            return field
        if not expr.args or (isinstance(expr, Leaf) and not isinstance(expr, signs.Sign)):
            return expr
        return expr.func(*map(self._with_names, expr.args))

    def _as_field(self, total: sp.Add) -> sp.Expr | None:
        """A sum that is linear in the disorder, as a multiple of its name."""
        symbols = total.free_symbols
        disorder = {x for x in symbols if isinstance(x, UnitGaussian | Listed)}
        if not disorder or any(map(signs.is_spin, symbols)) or total.has(signs.Abbreviation, signs.Over):
            return None
        parts = monomials(total, disorder)
        if not all(x == 1 or set(sp.Mul.make_args(x)) <= disorder for x in parts) or len(parts) < 2:
            return None
        terms = [x * term for x, c in parts.items() for term in sp.Add.make_args(sp.expand_mul(c, deep=False))]
        powers = {term.as_coeff_exponent(self.form.scale)[1] for term in terms}
        unit = self.form.scale ** powers.pop() if len(powers) == 1 else sp.S.One
        # The sign is that of the part without disorder, as in κ − √q z, unless the other one has a name already.
        field = sp.Add(*(term / unit for term in terms))
        if -field in self._named or all(term.could_extract_minus_sign() for term in terms):
            unit, field = -unit, -field
        choices = ["omega"] if disorder & self.form.of_patterns else ["h", "h_eff", "h_loc"]
        return unit * self._name(field, *choices)

    def _with_denominators(self, rows: sp.Tuple) -> sp.Tuple:
        """The eigenvalues of a Parisi matrix turn up in many places. Each is defined through the last, if it can be."""
        nodes = list(sp.preorder_traversal(rows))
        below = {x.base for x in nodes if x.is_Pow and x.exp.is_negative and isinstance(x.base, Grouped)}
        counts = Counter(x for x in nodes if x in below and not x.has(Leaf, Name, UnitGaussian, Listed))
        long = [
            x for x, count in counts.items() if length(x) > _SHORT_DENOMINATOR and (count - 1) * length(x) >= _SAVING
        ]
        long.sort(key=lambda x: (length(x), x.sort_key()))
        names: dict[sp.Basic, Name] = {}
        for position, bracket in enumerate(long):
            (value,) = bracket.args
            for other in reversed(long[:position]):
                if set(other.args[0].args) < set(value.args):
                    value += names[other] - other.args[0]
                    break
            number = f"_{len(long) - 1 - position}" if len(long) > 1 else ""
            names[bracket] = Name(self._names.new("D" + number, "Lambda" + number))
            self.definitions[names[bracket]] = value
        return rows.xreplace(names | {bracket.args[0]: name for bracket, name in names.items()})

    def lines(self, printer: Printer) -> list[Text]:
        """One for each row."""
        return _equations(self.rows, paper_printer(printer))

    def legend(self, printer: Printer) -> list[Text]:
        """What each name, function, variable and bracket in the rows means."""
        printer = paper_printer(printer)
        nodes = list(_visible(sp.Tuple(*itertools.chain(*self.rows), *self.definitions.values())))
        weights = dict.fromkeys(_weight_line(x, printer) for x in nodes if isinstance(x, TiltedMean))
        found = _equations(self.definitions.items(), printer)
        for function in (x for kind in (signs.Tail, signs.Density) for x in nodes if isinstance(x, kind)):
            found.append(Text(f"{printer._print(function.args[1])}(x)", "= " + function.definition(printer)))
        found += _laws(dict.fromkeys(x for x in nodes if isinstance(x, Variable)), printer)
        if self.form.has_beta and self.form.scale in nodes:
            found.append(Text(printer._print(self.form.scale), "= 1/T"))
        return list(dict.fromkeys([*weights, *found]))

    def text(self, printer: Printer) -> str:
        return with_legend(self.lines(printer), self.legend(printer), printer)


def with_legend(lines: Sequence[Text], legend: Sequence[Text], printer: Printer) -> str:
    if not is_latex(printer):
        texts = [f"{left} {rest}".strip() for left, rest in lines]
        return "\n".join([*texts, "where", *(f"  {left} {rest}" for left, rest in legend)] if legend else texts)
    texts = [f"{left} &{rest}" for left, rest in (*lines, *legend)]
    if legend:
        texts[len(lines)] = r"\text{where}\quad " + texts[len(lines)]
    return r"\begin{aligned} " + r" \\ ".join(texts) + r" \end{aligned}"


def _equations(rows: Iterable[Row], printer: Printer) -> list[Text]:
    return [Text(printer._print(left), "= " + printer._print(right)) for left, right in rows]


def _visible(expr: sp.Basic) -> Iterator[sp.Basic]:
    """All nodes, from the inside out."""
    for argument in expr.args:
        yield from _visible(argument)
    yield expr


def _spelled_out(expr: sp.Basic) -> sp.Basic:
    """With each 1/n in the open, where it joins the factors around it."""
    expr = expr.replace(LogRatio, lambda x, y: -sp.log(1 - x * y) / x)
    return expr.replace(lambda node: hasattr(node, "spelled_out"), lambda node: node.spelled_out())


def _weight_line(mean: TiltedMean, printer: Printer) -> Text:
    if mean.tilt.is_infinite:
        words, shown = "is taken at", TiltedLog(mean.psi, mean.tilt, mean.args[-1])
    else:
        words, shown = "has the weight", tidy(signs.weight(mean.psi, mean.tilt).replace(Grouped, lambda x: x))
    if is_latex(printer):
        return Text(rf"\langle \cdot \rangle_{mean.subscript(printer)}", rf"\text{{ {words} }} {printer._print(shown)}")
    return Text(f"<.>_{mean.subscript(printer)}", f"{words} {printer._print(shown)}")


def _laws(variables: Iterable[Variable], printer: Printer) -> list[Text]:
    """Variables with the same law share a line."""
    groups: dict[str, list[str]] = {}
    for x in variables:
        if isinstance(x, UnitGaussian):
            law = r"\sim \mathcal{N}(0, 1)" if is_latex(printer) else "~ Normal(0, 1)"
        elif isinstance(x, Listed):
            law = listed_law(x.outcomes, printer)
        else:
            continue
        groups.setdefault(law, []).append(printer._print(x))
    return [Text(", ".join(sorted(names)), law) for law, names in groups.items()]


def listed_law(outcomes: Sequence[tuple[sp.Expr, sp.Expr]], printer: Printer) -> str:
    """The values, and their weights unless those are equal."""
    values, weights = (", ".join(map(printer._print, column)) for column in zip(*outcomes, strict=True))
    text = rf"\in \{{{values}\}}" if is_latex(printer) else f"in {{{values}}}"
    if len({weight for _, weight in outcomes}) == 1:
        return text
    return (
        rf"{text} \text{{ with the weights }} {weights}" if is_latex(printer) else f"{text} with the weights {weights}"
    )
