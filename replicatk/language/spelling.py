"""How the user wrote a vector. It serves only to print a model, and all else reads the canonical form."""

from collections.abc import Sequence
from typing import NamedTuple

import sympy as sp
from sympy.printing.precedence import PRECEDENCE
from sympy.printing.printer import Printer

from replicatk.language.functions import Grouped
from replicatk.language.nodes import Inner
from replicatk.language.text import is_latex

# A loop such as `v = v + A @ v` doubles the text at each turn. Beyond this many pieces the canonical form is shorter.
_LONGEST = 100


class Form(NamedTuple):
    """An operation, as templates for `str.format`. `{v}` is the vector that it acts on, and `{b}` that in brackets."""

    plain: str
    latex: str


PLAIN = Form("{0}", "{0}")
BRACKETED = Form("{b}", "{b}")
APPLIED = Form("{0} @ {b}", "{0} {b}")
# For a matrix that is itself a sum or a multiple.
COMPOUND_APPLIED = Form("({0}) @ {b}", r"\left({0}\right) {b}")
SUMMED = Form("Sum({v}, {0})", r"\sum_{{{0}}} {b}")
GRADIENT = Form("grad({1}, {0})", r"\nabla_{{{0}}} \left({1}\right)")
NORMALIZED = Form("normalize({v})", r"\operatorname{{normalize}}\left({v}\right)")


class Piece(NamedTuple):
    """One term of a sum: a scalar `factor` times an operation with its `arguments`, on the pieces `inside`."""

    factor: sp.Expr
    form: Form
    arguments: tuple[object, ...] = ()
    inside: tuple["Piece", ...] = ()


Spelling = tuple[Piece, ...]


def is_short(spelling: Spelling) -> bool:
    def length(pieces: Spelling) -> int:
        return sum(1 + length(piece.inside) for piece in pieces)

    return length(spelling) <= _LONGEST


def operation(form: Form, arguments: Sequence[object], inside: Spelling = ()) -> Spelling:
    return (Piece(sp.S.One, form, tuple(arguments), inside),)


def scaled(factor: sp.Expr, spelling: Spelling) -> Spelling:
    (piece,) = spelling if len(spelling) == 1 else operation(BRACKETED, (), spelling)
    return (piece._replace(factor=factor * piece.factor),)


def spelled(spelling: Spelling, printer: Printer) -> str:
    """The terms stay in the user's order."""
    text = ""
    for piece in spelling:
        is_negative = all(term.could_extract_minus_sign() for term in sp.Add.make_args(piece.factor))
        plus, minus = (" + ", " - ") if text else ("", "-")
        sign = minus if is_negative else plus
        text += sign + _term(piece._replace(factor=-piece.factor) if is_negative else piece, printer)
    return text or "0"


def _bracketed(text: str, printer: Printer) -> str:
    return rf"\left({text}\right)" if is_latex(printer) else f"({text})"


def _term(piece: Piece, printer: Printer) -> str:
    inside, is_applied = spelled(piece.inside, printer), piece.form in (APPLIED, COMPOUND_APPLIED)
    # `A @ g*v` would read as (A @ g)*v, but a sum runs over the whole of one term.
    is_bare = len(piece.inside) == 1 and not inside.startswith("-")
    is_bare = is_bare and (piece.form == SUMMED or piece.inside[0].factor == 1)
    is_bare = is_bare and not (is_applied and _is_product(piece.inside[0]))
    arguments = [printer._print(argument) for argument in piece.arguments]
    if piece.form == SUMMED:
        arguments = [", ".join(arguments)]
    template = piece.form.latex if is_latex(printer) else piece.form.plain
    body = template.format(*arguments, v=inside, b=inside if is_bare else _bracketed(inside, printer))
    if piece.factor == 1:
        return body
    if is_latex(printer):
        needs_brackets = piece.factor.is_Add or any(isinstance(x, Inner) for x in sp.Mul.make_args(piece.factor))
        return f"{printer._print(Grouped(piece.factor) if needs_brackets else piece.factor)} \\, {body}"
    above, below = sp.fraction(piece.factor)
    body = _bracketed(body, printer) if is_applied else body
    if above != 1:
        body = f"{printer.parenthesize(above, PRECEDENCE['Add'])}*{body}"
    return body if below == 1 else f"{body}/{printer.parenthesize(below, PRECEDENCE['Mul'])}"


def _is_product(piece: Piece) -> bool:
    """Whether it is a map that prints as a product or a power."""
    return piece.form == PLAIN and isinstance(piece.arguments[0], sp.Mul | sp.Pow)
