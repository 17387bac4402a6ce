"""Products of matrices, as tuples of (matrix, power) pairs. A power may be symbolic."""

from collections.abc import Iterable, Sequence
from typing import TypeAlias

import sympy as sp
from sympy.printing.printer import Printer

from replicatk.errors import UnsupportedModel
from replicatk.language.printing import Verbatim
from replicatk.language.symbols import MatrixSymbol
from replicatk.language.text import is_latex

Word: TypeAlias = sp.Tuple
# One entry of a word: a matrix and its exponent.
MatrixPower: TypeAlias = tuple[MatrixSymbol, sp.Expr]
EMPTY = sp.Tuple()


class Transposed(sp.Basic):
    """Mᵀ, as a letter of its own, for a matrix that is neither symmetric nor antisymmetric."""

    is_commutative = True

    def _sympystr(self, printer: Printer) -> str:
        return f"{printer._print(self.args[0])}.T"

    def _latex(self, printer: Printer) -> str:
        return rf"{{{printer._print(self.args[0])}^{{\top}}}}"


def matrix_of(letter: MatrixSymbol | Transposed) -> MatrixSymbol:
    """The declaration behind a letter."""
    return letter.args[0] if isinstance(letter, Transposed) else letter


def product(*words: Iterable[MatrixPower]) -> Word:
    """The product, with neighbouring powers of one matrix merged."""
    merged: list[MatrixPower] = []
    for word in words:
        for matrix, power in word:
            if merged and merged[-1][0] == matrix:
                power += merged.pop()[1]
            if power != 0:
                merged.append((matrix, power))
    return sp.Tuple(*merged)


def transpose(word: Word) -> tuple[sp.Expr, Word]:
    """The sign and the word of Wᵀ."""
    odd = sp.Add(*(power for letter, power in word if matrix_of(letter).symmetry == -1))
    return sp.S.NegativeOne**odd, sp.Tuple(*((_transposed(letter), power) for letter, power in reversed(word.args)))


def _transposed(letter: MatrixSymbol | Transposed) -> MatrixSymbol | Transposed:
    """Up to its sign."""
    if isinstance(letter, Transposed) or letter.is_mirrored:
        return matrix_of(letter)
    return Transposed(letter)


def shape(word: Word) -> tuple[sp.Expr, sp.Expr]:
    """The rows and columns of a word that is not empty."""
    return _shape(word[0][0])[0], _shape(word[-1][0])[1]


def _shape(letter: MatrixSymbol | Transposed) -> tuple[sp.Expr, sp.Expr]:
    rows, columns = matrix_of(letter).shape
    return (columns, rows) if isinstance(letter, Transposed) else (rows, columns)


def length(word: Word) -> sp.Expr:
    """The number of matrices, which may be symbolic."""
    return sp.Add(*(power for _, power in word))


def letters(word: Word) -> list[MatrixSymbol]:
    """The matrices one by one, from the left."""
    if not length(word).is_Integer:
        raise UnsupportedModel(f"the power in `{text(word, sp.StrPrinter())}` is symbolic. Give it a value first.")
    return [matrix for matrix, power in word for _ in range(power)]


def from_letters(matrices: Sequence[MatrixSymbol]) -> Word:
    """The inverse of `letters`."""
    return product((matrix, 1) for matrix in matrices)


def text(word: Word, printer: Printer) -> str:
    """The word as Python or as LaTeX, whichever the printer writes."""
    separator = " " if is_latex(printer) else " @ "
    return separator.join(printer._print(Verbatim(printer._print(letter)) ** power) for letter, power in word)
