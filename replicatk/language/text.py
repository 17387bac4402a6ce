"""Users' names as text: safe LaTeX, and names that are still free."""

import functools
import itertools
import re
import unicodedata
from collections.abc import Collection, Sequence

import sympy as sp
from sympy.printing.latex import greek_letters_set, tex_greek_dictionary
from sympy.printing.printer import Printer

_ESCAPES = {"\\": r"\backslash{}", "^": r"\wedge{}", "~": r"\sim{}", "'": "{}'"}
_ESCAPES |= {character: "\\" + character for character in "#$%&_{}"}
_GREEK = {*greek_letters_set, *tex_greek_dictionary, "varphi", "varepsilon", "vartheta"}
_WORD = rf"(?:[A-Za-z0-9]+|\\(?:{'|'.join(sorted(_GREEK))}))"
_MATHEMATICAL = re.compile(rf"{_WORD}(?:[_^](?:{_WORD}|\{{{_WORD}\}}))*'*")
_ACCENTS = ("hat", "tilde", "bar", "dot")


@functools.lru_cache(maxsize=4096)
def latex_name(name: str) -> str:
    """Typeset `sigma`, `σ` or `u_0` as mathematics, and anything else as the text that it is."""
    spelled = re.sub(r"[^\W\d_]+", lambda word: _greek_name(word[0]) or word[0], name)
    if not _MATHEMATICAL.fullmatch(spelled):
        return r"\mathrm{" + "".join(map(_character, name)) + "}"
    stem = spelled.rstrip("'")
    first, *others = re.split(r"(?=[_^])", re.sub(r"[\\{}]", "", stem))
    letters, digits = _with_number(first)
    text, others = _word(letters), [f"_{digits}", *others] if digits else others
    for mark in "^_":
        if words := [_numbered_word(other[1:]) for other in others if other[0] == mark]:
            text += f"{mark}{{{','.join(words)}}}"
    return text if stem == spelled else f"{{{text}{spelled[len(stem) :]}}}"


def _with_number(word: str) -> tuple[str, str]:
    """The letters of `J1`, and the digits at its end."""
    letters = word.rstrip("0123456789") or word
    return letters, word[len(letters) :]


def _numbered_word(word: str) -> str:
    """So `J1` looks the same in the subscript of `h_J1` as it does alone."""
    letters, digits = _with_number(word)
    return f"{_word(letters)}_{{{digits}}}" if digits else _word(letters)


def _greek_name(letter: str) -> str | None:
    """`beta` for β, and `Gamma` for Γ."""
    described = unicodedata.name(unicodedata.normalize("NFKC", letter)[0], "") if len(letter) == 1 else ""
    found = re.fullmatch(r"GREEK (SMALL|CAPITAL) LETTER (\w+)", described)
    return None if found is None else found[2].lower() if found[1] == "SMALL" else found[2].capitalize()


def _word(word: str) -> str:
    """A word of several letters is upright, so that it does not read as a product."""
    stems = (word.removesuffix(accent) for accent in _ACCENTS if word.endswith(accent))
    if word in _GREEK or any(len(stem) == 1 or stem in _GREEK for stem in stems):
        return sp.latex(sp.Symbol(word))
    return word if len(word) == 1 or word.isdigit() else rf"\mathrm{{{word}}}"


def _character(character: str) -> str:
    if character.isspace() or not character.isprintable():
        return r"\ "
    if character.isascii():
        return _ESCAPES.get(character, character)
    greek = _greek_name(character)
    return f"{{{_word(greek)}}}" if greek else rf"\text{{{character}}}"


def unused_name(choices: Sequence[str], taken: Collection[str]) -> str:
    """The first of `choices` that is not taken; after those, the first with a number."""
    numbered = (f"{choices[0]}{number}" for number in itertools.count(1))
    return next(name for name in itertools.chain(choices, numbered) if name not in taken)


def numbered_name(stem: str, taken: Collection[str]) -> str:
    """`y_d`, or else `y_d_2`, `y_d_3`, …, whose number stays apart from any subscript of the stem."""
    numbered = (f"{stem}_{number}" for number in itertools.count(2))
    return next(name for name in itertools.chain([stem], numbered) if name not in taken)


def is_latex(printer: Printer) -> bool:
    """Whether a SymPy printer writes LaTeX, and not plain text."""
    return bool(printer.printmethod == "_latex")
