"""Users' names as text: safe LaTeX, and names that are still free."""

import itertools
import re
from collections.abc import Collection, Sequence
from typing import Any

import sympy as sp
from sympy.printing.latex import greek_letters_set, tex_greek_dictionary

_ESCAPES = {"\\": r"\backslash{}", "^": r"\wedge{}", "~": r"\sim{}", "\n": r"\ ", "\r": r"\ ", " ": r"\ "}
_ESCAPES |= {character: "\\" + character for character in "#$%&_{}"}
_GREEK = "|".join(sorted({*greek_letters_set, *tex_greek_dictionary, "varphi", "varepsilon", "vartheta"}))
_WORD = rf"(?:[^\W_]+|\\(?:{_GREEK}))"
_MATHEMATICAL = re.compile(rf"{_WORD}(?:[_^](?:{_WORD}|\{{{_WORD}\}}))*'*")


def latex_name(name: str) -> str:
    """Typeset `sigma` or `u_0` as mathematics, and anything else as the text that it is."""
    name = re.sub(r"^lam(?=$|[_\d'])", "lambda", name)  # how Python users spell the keyword
    if _MATHEMATICAL.fullmatch(name):
        stem = name.rstrip("'")
        return sp.latex(sp.Symbol(stem)) if stem == name else f"{{{sp.latex(sp.Symbol(stem))}{name[len(stem) :]}}}"
    return r"\mathrm{" + "".join(_ESCAPES.get(character, character) for character in name) + "}"


def unused_name(choices: Sequence[str], taken: Collection[str]) -> str:
    """The first of `choices` that is not taken; after those, the first with a number."""
    numbered = (f"{choices[0]}{number}" for number in itertools.count(1))
    return next(name for name in itertools.chain(choices, numbered) if name not in taken)


def is_latex(printer: Any) -> bool:
    """Whether a SymPy printer writes LaTeX, and not plain text."""
    return bool(printer.printmethod == "_latex")
