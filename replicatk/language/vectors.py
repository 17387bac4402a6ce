"""Vectors, as the user writes them."""

import functools
from collections.abc import Callable, Sequence
from typing import NoReturn, Protocol, TypeGuard, overload

import sympy as sp
from sympy.printing.printer import Printer

from replicatk.errors import InvalidInput, NotAScalar, ShapeError
from replicatk.language import algebra, spelling, words
from replicatk.language.formulas.written import written_printer
from replicatk.language.indices import Index, rounded
from replicatk.language.laws import Listed, listed_law
from replicatk.language.nodes import ONES, Component, as_uniform, size_of, unnamed
from replicatk.language.printing import Printable, Verbatim
from replicatk.language.sizes import between_details, common_size, read_size, size_details
from replicatk.language.symbols import (
    MultiplierSymbol,
    N,
    RandomSymbol,
    StateSymbol,
    Substitution,
    as_scalar,
    declared,
    kind_of,
)


class NonScalar(Printable):
    """What vectors, matrices and families share: neither SymPy nor NumPy may take them for scalars."""

    kind: str
    hint: str
    __array_ufunc__ = None

    def _sympy_(self) -> NoReturn:
        raise NotAScalar(f"`{self}` is a {self.kind}, not a scalar. {self.hint}")


class _Matrix(Protocol):
    """What a vector needs of a `MatrixExpr`, whose module builds on this one."""

    @property
    def T(self) -> "_Matrix": ...

    def __matmul__(self, other: "VectorExpr") -> "VectorExpr": ...


def _is_matrix(value: object) -> TypeGuard[_Matrix]:
    return kind_of(value) == "matrix"


class VectorExpr(NonScalar):
    """An immutable vector, held as the expression for one of its components.

    A constant component does not tell the `size`, so that is kept beside it. None fits any species. `written` is
    how it was put together, which a model prints.
    """

    kind = "vector"
    hint = "Use `v.map(f)` for a function of each component, and `v @ w` or `v.sum()` for a scalar."

    def __init__(self, component: sp.Expr, size: sp.Expr | None = None, written: spelling.Spelling = ()) -> None:
        self._component = algebra.collected(component)
        self._size = size
        self._written = written if spelling.is_short(written) else ()

    @property
    def written(self) -> spelling.Spelling:
        if self._written:
            return self._written
        parts = algebra.coefficients(self.component).items()
        return tuple(spelling.Piece(weight, spelling.PLAIN, (ONES if part == 1 else part,)) for part, weight in parts)

    @property
    def size(self) -> sp.Expr | None:
        return self._size or size_of(self.component)

    @property
    def component(self) -> sp.Expr:
        return self._component

    @functools.cached_property
    def _expanded(self) -> sp.Expr:
        return unnamed(self.component).expand()

    def __eq__(self, other: object) -> bool:
        if isinstance(other, VectorExpr):
            return bool(self.component == other.component or self._expanded == other._expanded)
        return bool(_is_zero(other) and self._expanded == 0)

    def __hash__(self) -> int:
        return hash(self._expanded)

    def __reduce__(self) -> tuple[object, ...]:
        return VectorExpr, (self.component, self._size, self._written)

    def __add__(self, other: "VectorExpr | float") -> "VectorExpr":
        other = as_vector(other, f"what is added to the vector `{self}`")
        size = common_size(self.size, other.size, "({}) + ({})", self, other)
        return VectorExpr(self.component + other.component, size, self.written + other.written)

    __radd__ = __add__

    def __sub__(self, other: "VectorExpr | float") -> "VectorExpr":
        return self + -as_vector(other, f"what is subtracted from the vector `{self}`")

    def __rsub__(self, other: "VectorExpr | float") -> "VectorExpr":
        return -self + other

    def __neg__(self) -> "VectorExpr":
        return self._times(sp.S.NegativeOne)

    def __pos__(self) -> "VectorExpr":
        return self

    def __mul__(self, factor: sp.Expr | float) -> "VectorExpr":
        if isinstance(factor, NonScalar):
            cure = "Use `@`."
            if isinstance(factor, VectorExpr):
                cure = "Use `@` for the inner product, or `v.map(lambda x, y: x * y, w)` to multiply site by site."
            raise ShapeError(f"`*` cannot multiply the vector `{self}` by the {factor.kind} `{factor}`. {cure}")
        return self._times(as_uniform(factor, f"the factor of `{self}`"))

    __rmul__ = __mul__

    def _times(self, factor: sp.Expr) -> "VectorExpr":
        return VectorExpr(factor * self.component, self.size, spelling.scaled(factor, self.written))

    def __truediv__(self, divisor: sp.Expr | float) -> "VectorExpr":
        return self._times(1 / as_uniform(divisor, f"the divisor of `{self}`"))

    def __rtruediv__(self, other: object) -> NoReturn:
        raise ShapeError(f"cannot divide by the vector `{self}`. Use `v.map(lambda x: 1 / x)`.")

    def __pow__(self, exponent: object) -> NoReturn:
        raise ShapeError(f"the vector `{self}` has no power. Use `v @ v`, or `v.map(lambda x: x**{exponent})`.")

    @overload
    def __matmul__(self, other: "VectorExpr") -> sp.Expr: ...
    @overload
    def __matmul__(self, other: _Matrix) -> "VectorExpr": ...

    def __matmul__(self, other: "VectorExpr | _Matrix") -> "sp.Expr | VectorExpr":
        if _is_matrix(other):
            return other.T @ self
        if not isinstance(other, VectorExpr):
            raise ShapeError(f"`{self} @ {other}` needs a vector or a matrix, not a {kind_of(other)}. Use `*`.")
        size = common_size(self.size, other.size, "({}) @ ({})", self, other)
        return algebra.dot(self.component, other.component, size)

    __rmatmul__ = __matmul__

    def map(self, function: Callable[..., sp.Expr | float], *others: "VectorExpr") -> "VectorExpr":
        """Apply a function to each component.

        Parameters
        ----------
        function : callable
            A SymPy function, or a Python function that builds a SymPy expression.
        *others : vector
            More vectors. The function takes one more argument for each: its component at the same site.

        Returns
        -------
        vector
            The values of the function, site by site.

        Examples
        --------
        >>> x, gate = Vector("x"), Vector("gate")
        >>> x.map(lambda a, b: sp.tanh(a) * b, gate)
        tanh(x)*gate
        """
        vectors = [self, *(as_vector(other, "each argument of `map` after the function") for other in others)]
        size = None
        for vector in vectors:
            size = common_size(size, vector.size, "({}).map(…, {})", self, vector)
        components = [vector.component for vector in vectors]
        # A sum in the function must not capture an index of these vectors.
        hidden = {index: index.fresh() for index in declared(Index, *components)}
        role = "the value of a mapped function"
        try:
            # On plain symbols, whatever still varies over the sites has come from an enclosing `map`.
            as_uniform(function(*(sp.Dummy("y", real=True) for _ in vectors)), role)
            value = as_scalar(function(*(component.xreplace(hidden) for component in components)), role)
            return VectorExpr(value.xreplace({fresh: index for index, fresh in hidden.items()}), size)
        except TypeError as error:
            raise ShapeError(
                f"`map` could not apply `{function}` to symbolic components ({error}). Give a function that takes one "
                "argument for each vector and builds a SymPy expression, as in `v.map(sympy.tanh)` or "
                "`v.map(lambda x, y: sympy.Max(x, y), w)`."
            ) from error

    def sum(self) -> sp.Expr:
        """The sum of the components.

        Returns
        -------
        sympy.Expr
            A scalar, of order N.

        Examples
        --------
        >>> x = Vector("x")
        >>> x.map(lambda a: a**2).sum()
        (x @ x)
        """
        return algebra.dot(sp.S.One, self.component, self.size)

    def subs(self, *arguments: Substitution) -> "VectorExpr":
        """Substitute for scalars or indices.

        Parameters
        ----------
        *arguments : expressions, or a mapping
            The old and the new expression, or several such pairs, as `sympy.Expr.subs` takes them.

        Returns
        -------
        vector
            A new vector.

        Examples
        --------
        >>> x, gain = Vector("x"), sp.Symbol("gain")
        >>> (gain * x).subs(gain, 2)
        2*x
        """
        return VectorExpr(self.component.subs(*arguments), self.size)

    def _text(self, printer: Printer) -> str:
        ones = Verbatim(printer._print(ONES))
        parts = algebra.coefficients(self.component).items()
        return printer._print(sp.Add(*(weight * (ones if part == 1 else part) for part, weight in parts)))


class AsWritten(Printable):
    """Prints a vector as it was put together."""

    def __init__(self, vector: VectorExpr) -> None:
        self._vector = vector

    def _text(self, printer: Printer) -> str:
        return spelling.spelled(self._vector.written, written_printer(printer))


def _is_zero(value: object) -> bool:
    return isinstance(value, int | float | sp.Number) and bool(sp.sympify(value).is_zero)


def as_vector(value: object, role: str) -> VectorExpr:
    """A vector. The number 0 stands for the zero vector."""
    if _is_zero(value):
        return VectorExpr(sp.S.Zero)
    if not isinstance(value, VectorExpr):
        hint = "A uniform vector is `v.map(lambda _: h)`." if kind_of(value) == "scalar" else getattr(value, "hint", "")
        raise ShapeError(f"{role} must be a vector, but `{value}` is a {kind_of(value)}. {hint}".strip())
    return value


def as_state(value: object, role: str) -> StateSymbol:
    """The declaration behind a plain `Vector`."""
    base = base_of(as_vector(value, role))
    if not isinstance(base, StateSymbol):
        raise ShapeError(f"{role} must be a plain `rk.Vector`, not `{value}`.")
    return base


def base_of(value: object) -> sp.Basic | None:
    """The declaration or the pattern that a vector consists of. None for a compound vector, and for anything else."""
    component = value.component if isinstance(value, VectorExpr) else None
    return component.base if isinstance(component, Component) and not component.word else None


def vector_of(base: sp.Basic) -> VectorExpr:
    """The vector that consists of one base."""
    return VectorExpr(Component(words.EMPTY, base))


class Vector(VectorExpr):
    """A state with continuous components.

    In a Hamiltonian its components are real spins with the Lebesgue measure.

    Parameters
    ----------
    name : str
        The name under which it prints and is recorded.
    between : pair of numbers, optional
        In a Hamiltonian, the bounds of each component. `None` leaves that side open.
    size : sympy.Expr
        The number of components: `rk.N`, or a multiple of it for another species of sites.

    Examples
    --------
    >>> x = Vector("x")
    >>> 2 * x + x.map(sp.tanh)
    tanh(x) + 2*x
    """

    def __init__(self, name: str, between: Sequence[sp.Expr | float | None] | None = None, size: sp.Expr = N) -> None:
        symbol = StateSymbol(name, 0, *size_details(read_size(size, name)), *between_details(between, name))
        super().__init__(Component(words.EMPTY, symbol))


class RandomVector(VectorExpr):
    """A vector of independent random entries, such as a field, a teacher or a random start.

    Parameters
    ----------
    name : str
        The name under which it prints and is recorded.
    values : sequence of numbers, optional
        The values that an entry can take. By default the entries are unit Gaussians.
    frozen : bool
        Whether it stays quenched at every n. Otherwise the weight Zⁿ tilts the law in the statics.
    weights : sequence of numbers, optional
        The probability of each of the `values`. By default they are equal.
    size : sympy.Expr
        The number of components: `rk.N`, or a multiple of it for another species of sites.

    Examples
    --------
    >>> import replicatk as rk
    >>> mask = rk.RandomVector("mask", values=(0, 1), weights=(sp.Rational(3, 4), sp.Rational(1, 4)))
    >>> rk.average(mask.sum())
    N/4
    """

    def __init__(
        self,
        name: str,
        values: Listed | None = None,
        frozen: bool = False,
        weights: Listed | None = None,
        size: sp.Expr = N,
    ) -> None:
        law = listed_law(values, weights, name)
        symbol = RandomSymbol(name, 0, law, int(bool(frozen)), 1, *size_details(read_size(size, name)))
        super().__init__(Component(words.EMPTY, symbol))


def Multiplier(name: str, state: VectorExpr) -> sp.Expr:
    """The Lagrange multiplier that keeps state·state = N, wherever it stands in the rates.

    Parameters
    ----------
    name : str
        The name under which it prints and is recorded.
    state : Vector
        The vector whose norm it holds.

    Returns
    -------
    sympy.Expr
        A scalar, whose value `rk.Dynamics` solves for.

    Examples
    --------
    >>> import replicatk as rk
    >>> s, J = rk.Vector("s"), rk.RandomMatrix("J", "symmetric")
    >>> z = rk.Multiplier("z", s)
    >>> rk.Dynamics({s: J @ s - z * s}).equations.definitions[z]
    ((J @ s) @ s)/(s @ s)
    """
    return MultiplierSymbol(name, as_state(state, f"the vector that `{name}` constrains"))


def normalize(vector: VectorExpr) -> VectorExpr:
    """Scale a vector onto the sphere v·v = N.

    Parameters
    ----------
    vector : vector
        Any vector but 0. N is its size.

    Returns
    -------
    vector
        √N v/‖v‖.

    Examples
    --------
    >>> u = normalize(RandomVector("u"))
    >>> u @ u
    N
    """
    vector = as_vector(vector, "the argument of `rk.normalize`")
    if vector == 0:
        raise InvalidInput("the zero vector has no direction. Give `rk.normalize` another vector.")
    result = vector * sp.sqrt(rounded(vector.size or N)) / sp.sqrt(vector @ vector)
    return VectorExpr(result.component, result.size, spelling.operation(spelling.NORMALIZED, (), vector.written))
