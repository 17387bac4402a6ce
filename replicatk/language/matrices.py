"""Random matrices and their polynomials."""

import functools
import numbers
import operator
from collections.abc import Iterable, Mapping, Sequence
from types import MappingProxyType
from typing import NoReturn, overload

import sympy as sp
from sympy.printing.printer import Printer

from replicatk.errors import InvalidInput, ShapeError
from replicatk.language import algebra, spelling, words
from replicatk.language.nodes import as_uniform
from replicatk.language.printing import Verbatim
from replicatk.language.sizes import read_size, size_details
from replicatk.language.symbols import MatrixSymbol, N, as_scalar, kind_of, parameters_of, t, with_exact_decimals
from replicatk.language.text import is_latex
from replicatk.language.vectors import NonScalar, VectorExpr

_SIGNS = {"symmetric": 1, "antisymmetric": -1}


class MatrixExpr(NonScalar):
    """An immutable matrix: a map from words of random matrices to scalar coefficients."""

    kind = "matrix"
    hint = "Apply it to a vector with `@`."

    def __init__(self, terms: Iterable[tuple[words.Word, sp.Expr]], definiteness: int = 0) -> None:
        # 1 or −1 where the way it was built already proves the matrix positive or negative semidefinite.
        self._definiteness = definiteness
        merged: dict[words.Word, sp.Expr] = {}
        for word, coefficient in terms:
            merged[word] = merged.get(word, sp.S.Zero) + coefficient
        self._terms = {word: coefficient for word, coefficient in merged.items() if coefficient.expand() != 0}

    @property
    def terms(self) -> Mapping[words.Word, sp.Expr]:
        return MappingProxyType(self._terms)

    @property
    def shape(self) -> tuple[sp.Expr, sp.Expr] | tuple[None, None]:
        """The sizes of its rows and columns. A multiple of `Identity` fits any species."""
        return next((words.shape(word) for word in self.terms if word), (None, None))

    def _can_be_added_to(self, other: "MatrixExpr") -> bool:
        shapes = {matrix.shape for matrix in (self, other)} - {(None, None)}
        has_identity = words.EMPTY in self.terms or words.EMPTY in other.terms
        return len(shapes) <= 1 and not (has_identity and any(rows != columns for rows, columns in shapes))

    def __eq__(self, other: object) -> bool:
        if isinstance(other, MatrixExpr):
            return self._can_be_added_to(other) and not (self - other).terms
        return not self.terms and isinstance(other, int) and other == 0

    def __hash__(self) -> int:
        return hash(frozenset(self.terms))

    def __add__(self, other: "MatrixExpr | int") -> "MatrixExpr":
        if isinstance(other, int) and other == 0:
            return self
        if _is_parisi_matrix(other):
            return NotImplemented
        if not isinstance(other, MatrixExpr):
            raise ShapeError(
                f"cannot add the {kind_of(other)} `{other}` to the matrix `{self}`. "
                "A multiple of the unit matrix is `c * rk.Identity`."
            )
        if not self._can_be_added_to(other):
            shapes = " and ".join("any square" if x.shape[0] is None else str(x.shape) for x in (self, other))
            raise ShapeError(
                f"cannot add the matrices `{self}` and `{other}`, whose shapes are {shapes}. Transpose one with `.T`, "
                "or declare both with one `size=`."
            )
        shared = self._definiteness if self._definiteness == other._definiteness else 0
        return MatrixExpr([*self.terms.items(), *other.terms.items()], shared)

    __radd__ = __add__

    def __neg__(self) -> "MatrixExpr":
        return self * -1

    def __sub__(self, other: "MatrixExpr | int") -> "MatrixExpr":
        return -(-self + other)

    def __rsub__(self, other: "MatrixExpr | int") -> "MatrixExpr":
        return -self + other

    def __mul__(self, factor: sp.Expr | float) -> "MatrixExpr":
        if isinstance(factor, NonScalar):
            raise ShapeError(f"`*` cannot multiply the matrix `{self}` by the {factor.kind} `{factor}`. Use `@`.")
        scalar = as_uniform(factor, f"the factor of `{self}`")
        sign = 0
        if scalar.is_nonnegative:
            sign = 1
        elif scalar.is_nonpositive:
            sign = -1
        return MatrixExpr(((word, scalar * c) for word, c in self.terms.items()), sign * self._definiteness)

    __rmul__ = __mul__

    def __truediv__(self, divisor: sp.Expr | float) -> "MatrixExpr":
        return self * (1 / as_scalar(divisor, f"the divisor of `{self}`"))

    @overload
    def __matmul__(self, other: VectorExpr) -> VectorExpr: ...
    @overload
    def __matmul__(self, other: "MatrixExpr") -> "MatrixExpr": ...

    def __matmul__(self, other: "VectorExpr | MatrixExpr") -> "VectorExpr | MatrixExpr":
        if isinstance(other, VectorExpr):
            self._check_columns(other.size, other)
            parts = (c * algebra.apply(w, other.component) for w, c in self.terms.items())
            form = spelling.APPLIED if list(self.terms.values()) == [1] else spelling.COMPOUND_APPLIED
            written = spelling.operation(form, [self], other.written)
            return VectorExpr(sp.Add(*parts), self.shape[0] or other.size, written)
        if _is_parisi_matrix(other):
            return NotImplemented
        if not isinstance(other, MatrixExpr):
            raise ShapeError(f"`{self} @ {other}` needs a vector or a matrix, not a {kind_of(other)}. Use `*`.")
        self._check_columns(other.shape[0], other)
        products = ((words.product(v, w), c * d) for v, c in self.terms.items() for w, d in other.terms.items())
        if other == self.T:  # M Mᵀ has no negative eigenvalue
            return MatrixExpr(products, 1)
        return MatrixExpr(products, -1 if other == -self.T else 0)

    def _check_columns(self, size: sp.Expr | None, operand: object) -> None:
        rows, columns = self.shape
        if size is not None and columns is not None and size != columns:
            cure = "Transpose the matrix with `.T`" if size == rows else f"Declare it with `size=({rows}, {size})`"
            raise ShapeError(f"the matrix `{self}` has {columns} columns, but `{operand}` has the size {size}. {cure}.")

    def __rmatmul__(self, other: object) -> NoReturn:
        raise ShapeError(f"`{other} @ {self}` needs a vector or a matrix, not a {kind_of(other)}. Use `*`.")

    def __pow__(self, exponent: sp.Expr | int) -> "MatrixExpr":
        power = as_scalar(exponent, f"the power of `{self}`")
        power = sp.Integer(power) if power.is_Float and float(power).is_integer() else power
        if not power.is_integer or power.is_negative:
            raise ShapeError(
                f"the power `{power}` of `{self}` must be a whole number, or a symbol declared with "
                "`integer=True, nonnegative=True`."
            )
        if power != 1 and self.shape[0] != self.shape[1]:
            raise ShapeError(f"`{self}` has the shape {self.shape}, and only a square has powers. Use `M.T @ M`.")
        if len(self.terms) == 1 and len(word := next(iter(self.terms))) <= 1:
            return MatrixExpr([(words.product((m, k * power) for m, k in word), self.terms[word] ** power)])
        if not power.is_Integer:
            raise ShapeError(f"only a single matrix takes a symbolic power, not `{self}`. Give `{power}` a value.")
        return functools.reduce(operator.matmul, [self] * int(power), Identity)

    @property
    def T(self) -> "MatrixExpr":
        """The transpose."""
        transposed = ((words.transpose(word), coefficient) for word, coefficient in self.terms.items())
        return MatrixExpr((reverse, sign * coefficient) for (sign, reverse), coefficient in transposed)

    @property
    def is_positive_semidefinite(self) -> bool | None:
        """Whether v·Mv ≥ 0 for all v and all matrices of the declared symmetries. None means undecided."""
        if self._definiteness > 0:
            return True
        symmetric = (self + self.T) / 2
        if any(not words.length(word).is_Integer for word in symmetric.terms):
            return None
        if not symmetric.terms or symmetric._is_sum_of_squares():
            return True
        # The longest words decide for large matrices, and change sign with them if their length is odd.
        degree = max(map(words.length, symmetric.terms))
        top = MatrixExpr((word, c) for word, c in symmetric.terms.items() if words.length(word) == degree)
        present = any(coefficient.is_nonzero for coefficient in top.terms.values())
        return False if present and (degree % 2 or (-top)._is_sum_of_squares()) else None

    @property
    def is_negative_semidefinite(self) -> bool | None:
        """Whether v·Mv ≤ 0, in the sense of `is_positive_semidefinite`.

        >>> A = RandomMatrix("A", "antisymmetric")
        >>> (A @ A).is_negative_semidefinite
        True
        """
        return (-self).is_positive_semidefinite

    def _is_sum_of_squares(self) -> bool:
        """Cut each word in the middle, M = Σ G_uv uᵀv. If the small matrix G is semidefinite, so is M."""
        gram: dict[tuple[words.Word, words.Word], sp.Expr] = {}
        for word, coefficient in self.terms.items():
            letters = words.letters(word)
            for cut in (len(letters) // 2, (len(letters) + 1) // 2):
                sign, left = words.transpose(words.from_letters(letters[:cut]))
                key = (left, words.from_letters(letters[cut:]))
                gram[key] = gram.get(key, 0) + sign * coefficient / 2
        halves = list(dict.fromkeys(half for key in gram for half in key))
        return _is_semidefinite(sp.Matrix([[gram.get((u, v), 0) for v in halves] for u in halves]))

    def _text(self, printer: Printer) -> str:
        identity = r"\mathbf{I}" if is_latex(printer) else "Identity"
        shown = (c * Verbatim(words.text(word, printer) or identity) for word, c in self.terms.items())
        return printer._print(sp.Add(*shown))


def _is_parisi_matrix(operand: object) -> bool:
    """A Parisi matrix knows how it meets a multiple of `Identity`, and refuses the rest."""
    return kind_of(operand) == "Parisi matrix"


def _is_semidefinite(gram: sp.Matrix) -> bool:
    """Whether symmetric elimination meets only pivots that are provably not negative."""
    while gram.rows:
        pivot, row = sp.factor(gram[0, 0]), gram[0, 1:].applyfunc(sp.factor)
        if not pivot.is_nonnegative or (pivot == 0 and any(entry != 0 for entry in row)):
            return False
        gram = gram[1:, 1:] if pivot == 0 else gram[1:, 1:] - row.T * row / pivot
    return True


Identity = MatrixExpr([(words.EMPTY, sp.S.One)])


def _is_constant(scalar: sp.Expr) -> bool:
    """Whether it holds nothing but real numbers and parameters."""
    return scalar.free_symbols == parameters_of(scalar) and not scalar.has(N, t, sp.nan) and scalar.is_real is not False


def checked_scale(scale: sp.Expr | float, name: str) -> sp.Expr:
    """The scale of a random matrix or tensor: real parameters only, with exact decimals."""
    size = as_scalar(scale, f"the scale of `{name}`")
    if not _is_constant(size):
        raise InvalidInput(
            f"the scale of `{name}` may hold only real parameters, not `{scale}`. Multiply by it instead."
        )
    return with_exact_decimals(size)


def _checked_symmetry(symmetry: str | float | sp.Expr, name: str) -> sp.Expr:
    """The correlation η of mirrored entries. The range of a symbolic one is checked when it gets a value."""
    given = _SIGNS.get(symmetry) if isinstance(symmetry, str) else symmetry
    if isinstance(given, numbers.Real | sp.Expr) and not isinstance(given, bool):
        eta = sp.sympify(given)
        if _is_constant(eta) and not (abs(eta) - 1).is_positive:
            return with_exact_decimals(eta)
    raise InvalidInput(
        f"the symmetry of `{name}` must be 'symmetric', 'antisymmetric', or the correlation of mirrored entries: a "
        f"number or a parameter from -1 to 1. Got {symmetry!r}. Independent entries have `symmetry=0`."
    )


class RandomMatrix(MatrixExpr):
    """A Gaussian matrix whose entries have the variance scale²/N. A square one has a zero diagonal.

    Parameters
    ----------
    name : str
        The name under which it prints and is recorded.
    symmetry : str, float or sympy.Expr
        The correlation η of the entries J_ij and J_ji, from −1 to 1. At 0 they are independent. "symmetric" stands for
        1, and "antisymmetric" for −1. A rectangle needs 0.
    scale : float or sympy.Expr
        A factor of every entry, which may hold parameters.
    size : pair of sympy.Expr
        The numbers of rows and of columns, as multiples of `rk.N`.

    Examples
    --------
    >>> J = RandomMatrix("J", symmetry=sp.Symbol("eta"))
    >>> (J @ RandomMatrix("A", "antisymmetric")).T
    -A @ J.T
    """

    def __init__(
        self, name: str, symmetry: str | float | sp.Expr, scale: sp.Expr | float = 1, size: Sequence[sp.Expr] = (N, N)
    ) -> None:
        if not isinstance(size, Sequence) or len(size) != 2:
            raise InvalidInput(
                f"the size of the matrix `{name}` must be (rows, columns), such as (rk.N, gamma * rk.N), not {size!r}."
            )
        eta, (rows, columns) = _checked_symmetry(symmetry, name), (read_size(side, name) for side in size)
        if rows != columns and eta != 0:
            raise ShapeError(
                f"`{name}` has {rows} rows and {columns} columns, so it has no mirrored entries. Give it `symmetry=0`."
            )
        self.symbol = MatrixSymbol(name, eta, checked_scale(scale, name), *size_details(rows, columns))
        super().__init__([(words.product([(self.symbol, 1)]), sp.S.One)])
