"""`rk.ParisiMatrix`: the algebra of hierarchical n × n matrices, for any real n."""

import functools
import itertools
import operator
from collections.abc import Callable, Mapping, Sequence
from dataclasses import dataclass, replace
from typing import TypeAlias

import numpy as np
import sympy as sp
from numpy.typing import ArrayLike, DTypeLike
from sympy.printing.printer import Printer

from replicatk.errors import InvalidInput, ShapeError, TooLarge
from replicatk.language import symbols, words
from replicatk.language.given import check_bare_numbers
from replicatk.language.matrices import MatrixExpr
from replicatk.language.parisi import spectrum
from replicatk.language.parisi.corners import CORNERS, confined, split
from replicatk.language.parisi.distribution import density, distribution, peaks
from replicatk.language.parisi.pieces import VARIABLES, Pieces, aligned, entry, fresh_symbol, redone, sign_of
from replicatk.language.parisi.reading import read, replacements
from replicatk.language.parisi.trees import edges_of, tree_sum
from replicatk.language.symbols import T, kind_of
from replicatk.language.text import is_latex
from replicatk.language.vectors import NonScalar

MAX_EXPLICIT = 2048
# An end of the interval from n to 1 that was computed in floats may lie this far outside it.
_END_ROUNDING = 1e-14
# Up to this power, products keep the entries polynomial at little cost. Higher powers go by way of the eigenvalues.
_MOST_FACTORS = 16
Entry: TypeAlias = sp.Expr | float
# The value of q(x) between two breaks.
Profile: TypeAlias = Entry | Callable[[sp.Expr], Entry]


@dataclass(frozen=True, init=False, repr=False, eq=False)
class ParisiMatrix(NonScalar):
    """The n × n matrix of Parisi's ansatz, for any real n: a diagonal, and a function q(x) on [n, 1] off it.

    Parameters
    ----------
    diagonal : float or sympy.Expr
        The entry on the diagonal.
    values : sympy.Expr, callable, or a sequence of those
        The k + 1 values of q between the k breaks, listed from n to 1. Each may be a number, an expression in x, or a
        function.
    breaks : sequence of numbers or expressions
        The k places at which q passes from one value to the next.
    n : float or sympy.Expr
        The number of replicas.
    x : sympy.Symbol, optional
        The variable of the values, if it is not called x.

    Examples
    --------
    >>> A = ParisiMatrix(5, [1, 2], [2], n=4)
    >>> A.as_explicit().tolist()
    [[5, 2, 1, 1], [2, 5, 1, 1], [1, 1, 5, 2], [1, 1, 2, 5]]
    >>> A @ A
    ParisiMatrix(31, [14, 22], [2], n=4)
    >>> A.eigenvalues()
    [(9, 1), (5, 1), (3, 2)]
    """

    diagonal: sp.Expr
    _pieces: Pieces
    # Whether q(x) is one expression as the user wrote it, so that all its breaks are corners.
    _is_written: bool = False

    kind = "Parisi matrix"
    hint = "Use `.applyfunc(f)` for a function of each entry, and `.trace()` or `.sum()` for a scalar."

    def __init__(
        self,
        diagonal: Entry,
        values: Profile | Sequence[Profile] | np.ndarray = 0,
        breaks: Sequence[Entry] | np.ndarray = (),
        n: Entry = symbols.n,
        x: sp.Symbol | None = None,
    ) -> None:
        object.__setattr__(self, "diagonal", entry(diagonal, "the diagonal, which comes first,"))
        object.__setattr__(self, "_pieces", read(self.diagonal, values, breaks, n, x))
        object.__setattr__(self, "_is_written", not np.iterable(values) and not isinstance(values, sp.MatrixBase))

    @classmethod
    def _of(cls, diagonal: sp.Expr, pieces: Pieces) -> "ParisiMatrix":
        matrix = object.__new__(cls)
        matrix.__dict__.update(diagonal=diagonal, _pieces=pieces)
        return matrix

    @classmethod
    def identity(cls, n: Entry = symbols.n) -> "ParisiMatrix":
        """The unit matrix of n replicas."""
        return cls(1, 0, n=n)

    @property
    def values(self) -> tuple[sp.Expr, ...]:
        return self._pieces.values

    @property
    def breaks(self) -> tuple[sp.Expr, ...]:
        return self._pieces.ends[1:-1]

    @property
    def n(self) -> sp.Expr:
        return self._pieces.ends[0]

    @property
    def x(self) -> sp.Symbol:
        """The variable of the values."""
        return self._pieces.x

    @property
    def conditions(self) -> sp.Basic:
        """What was assumed of its symbolic corners. Each scalar that it gives carries this, and is NaN elsewhere."""
        return sp.And(*self._pieces.conditions)

    def _conditional(self, value: sp.Expr) -> sp.Expr:
        return sp.Piecewise((value, self.conditions)) if self._pieces.conditions else value

    def _summed(self, total: Callable[[Pieces], sp.Expr], per_replica: bool) -> sp.Expr:
        """A sum over the entries. For q(x) as it was written, that is also known where a corner has left [n, 1]."""
        if not (self._is_written and self._pieces.conditions):
            return self._extensive(total(self._pieces), per_replica)
        pieces, condition = confined(self._pieces)
        factor = 1 if per_replica else self.n
        return sp.Piecewise((factor * total(self._pieces), self.conditions), (factor * total(pieces), condition))

    @property
    def free_symbols(self) -> set[sp.Symbol]:
        return self.diagonal.free_symbols | self._pieces.parameters

    def __call__(self, x: sp.Expr | ArrayLike) -> sp.Expr | np.ndarray | float:
        """q(x): an expression for a symbol or an exact number, and floats for a float or an array."""
        pieces, way = self._pieces, self._pieces.direction or 1
        if isinstance(x, sp.Basic | int):
            point = entry(x, "x")
            self._require_inside(point)
            cases = [(point < end if way > 0 else point > end) for end in self.breaks]
            value = sp.Piecewise(*((pieces.at(j, point), case) for j, case in enumerate([*cases, True])))
            return value if self._is_written else self._conditional(value)
        _require_numbers("q(x) at a float", pieces.parameters)
        check_bare_numbers(x, "x")
        points = np.asarray(x, dtype=float)
        for extreme in (points.min(), points.max()) if points.size else ():
            self._require_inside(entry(extreme, "x"))
        where = np.searchsorted([way * float(end) for end in self.breaks], way * points, side="right")
        found = np.empty(points.shape)
        for j in np.unique(where):
            found[where == j] = pieces.floats(j, points[where == j])
        return found[()]

    def _require_inside(self, point: sp.Expr) -> None:
        if (product := (point - self.n) * (1 - point)).is_number and product < -_END_ROUNDING:
            raise InvalidInput(f"x = {point} lies outside the interval from n = {self.n} to 1.")

    def subs(self, *args: symbols.Substitution, **options: bool) -> "ParisiMatrix":
        """Substitute as SymPy does. This reaches n, the breaks and undefined functions, but not the variable x.

        Parameters
        ----------
        *args : expressions, or a mapping
            The old and the new expression, or several such pairs.
        **options : bool
            Those of `sympy.Expr.subs`.

        Returns
        -------
        ParisiMatrix
            A new matrix.

        Examples
        --------
        >>> q = sp.Symbol("q")
        >>> ParisiMatrix(1, q).subs({q: 0.5, symbols.n: 3})
        ParisiMatrix(1, 0.500000000000000, n=3)
        """
        functions, others = replacements(args, self.x)
        if self._pieces.is_continuous and any(old == self.x for old, _ in others):
            raise InvalidInput(
                f"`{self.x}` is the variable of this matrix. Call it for the value at a point: `A(0.3)`."
            )
        parts = sp.Tuple(self.diagonal, sp.Tuple(*self.values), sp.Tuple(*self._pieces.ends))
        for old, new in functions:
            if parts.has(sp.Derivative, sp.Integral) and new.has(sp.Piecewise, *CORNERS):
                raise InvalidInput(f"this matrix took `{old}` to be smooth. Substitute first, and then compute.")
            parts = parts.replace(old, new).replace(lambda node: isinstance(node, sp.Derivative | sp.Integral), redone)
        # The variable is hidden, so that no new parameter is taken for it.
        hidden = sp.Dummy(**self.x.assumptions0)
        given = dict(others) if isinstance(args[0], Mapping) else others
        parts = parts.xreplace({self.x: hidden}).subs(given, **options)
        conditions = tuple(condition.subs(given, **options) for condition in self._pieces.conditions)
        x = self.x if self.x.name not in map(str, parts.free_symbols) else fresh_symbol(VARIABLES, [parts])
        diagonal, values, ends = parts.xreplace({hidden: x})
        pieces = Pieces(tuple(values), tuple(entry(end, "a break") for end in ends), x, self._pieces.direction)
        pieces = replace(pieces.checked(), conditions=conditions)
        if sp.false in conditions:
            raise InvalidInput(f"this matrix was built for {self.conditions}. Build it anew with these values.")
        return self._of(entry(diagonal, "the diagonal"), split(pieces))

    def applyfunc(self, function: Callable[[sp.Expr], Entry]) -> "ParisiMatrix":
        """Apply a function to each entry, the diagonal included.

        Parameters
        ----------
        function : callable
            It takes and returns a SymPy expression.

        Returns
        -------
        ParisiMatrix
            The matrix of its values.

        Examples
        --------
        >>> A = ParisiMatrix(5, [1, 2], [2], n=4)
        >>> A.applyfunc(lambda q: q**2)
        ParisiMatrix(25, [1, 4], [2], n=4)
        """
        if not callable(function):
            raise ShapeError(
                f"`.applyfunc` takes a function, such as `sympy.tanh` or `lambda q: q**3`; got {function}."
            )
        diagonal = entry(function(self.diagonal), "the function of the diagonal")
        pieces = self._avoiding(diagonal.free_symbols)._pieces
        return self._of(diagonal, split(pieces.mapped(lambda value: entry(function(value), "the function of a value"))))

    map = applyfunc

    def simplify(self) -> "ParisiMatrix":
        """Simplify the entries, and drop empty steps and breaks at which nothing changes.

        Returns
        -------
        ParisiMatrix
            The same matrix.

        Examples
        --------
        >>> ParisiMatrix(5, [1, 1], [2], n=4).simplify()
        ParisiMatrix(5, 1, n=4)
        """
        return self._of(sp.simplify(self.diagonal), self._pieces.mapped(sp.simplify).merged())

    def _in(self, x: sp.Symbol) -> "ParisiMatrix":
        if x == self.x:
            return self
        pieces = self._pieces.mapped(lambda value: value.xreplace({self.x: x}))
        return self._of(self.diagonal.xreplace({self.x: x}), replace(pieces, x=x))

    def _avoiding(self, parameters: set[sp.Symbol]) -> "ParisiMatrix":
        """With another variable, if its own is one of these parameters."""
        if self.x.name not in {symbol.name for symbol in parameters}:
            return self
        return self._in(fresh_symbol(VARIABLES, [self.diagonal, *self.values, *self._pieces.ends, *parameters]))

    def _paired(self, other: object, action: str) -> tuple["ParisiMatrix", "ParisiMatrix"]:
        """Both matrices with the same breaks and the same variable."""
        if isinstance(other, MatrixExpr) and set(other.terms) == {words.EMPTY}:
            other = ParisiMatrix(other.terms[words.EMPTY], n=self.n)
        if not isinstance(other, ParisiMatrix):
            raise ShapeError(
                f"cannot {action} a Parisi matrix and a {kind_of(other)}. A scalar c goes in as `c * A`, as "
                "`c * ParisiMatrix.identity(A.n)` on the diagonal, or as `ParisiMatrix(c, c, n=A.n)` in every entry."
            )
        if sign_of(self.n - other.n) != 0:
            raise ShapeError(f"cannot {action} matrices with n = {self.n} and n = {other.n}. Give both the same `n=`.")
        leader = other if other._pieces.is_continuous and not self._pieces.is_continuous else self
        x = leader._avoiding(self.free_symbols | other.free_symbols).x
        first, second = self._in(x), other._in(x)
        left, right = aligned(first._pieces, second._pieces)
        return self._of(first.diagonal, left), self._of(second.diagonal, right)

    def _entrywise(
        self, other: object, operation: Callable[[sp.Expr, sp.Expr], sp.Expr], action: str
    ) -> "ParisiMatrix":
        a, b = self._paired(other, action)
        return self._of(operation(a.diagonal, b.diagonal), a._pieces.mapped(operation, b._pieces))

    def __add__(self, other: "ParisiMatrix | MatrixExpr | int") -> "ParisiMatrix":
        return self if isinstance(other, int) and other == 0 else self._entrywise(other, operator.add, "add")

    __radd__ = __add__

    def __sub__(self, other: "ParisiMatrix | MatrixExpr") -> "ParisiMatrix":
        return self._entrywise(other, operator.sub, "subtract")

    def __rsub__(self, other: "ParisiMatrix | MatrixExpr") -> "ParisiMatrix":
        return -(self - other)

    def __neg__(self) -> "ParisiMatrix":
        return self * -1

    def __mul__(self, factor: Entry) -> "ParisiMatrix":
        if isinstance(factor, ParisiMatrix):
            raise ShapeError("write `A @ B` for the matrix product, or `A.hadamard(B)` for the product of the entries.")
        factor = entry(factor, "a factor of a Parisi matrix")
        matrix = self._avoiding(factor.free_symbols)
        return self._of(factor * matrix.diagonal, matrix._pieces.mapped(lambda value: factor * value))

    __rmul__ = __mul__

    def __truediv__(self, divisor: Entry) -> "ParisiMatrix":
        if isinstance(divisor, ParisiMatrix):
            raise ShapeError("write `A @ B.inverse()` to divide by a Parisi matrix.")
        return self * (1 / entry(divisor, "a divisor of a Parisi matrix"))

    def hadamard(self, other: "ParisiMatrix") -> "ParisiMatrix":
        """Multiply two matrices entry by entry.

        Parameters
        ----------
        other : ParisiMatrix
            A matrix with the same n. Its breaks may differ.

        Returns
        -------
        ParisiMatrix
            The product.

        Examples
        --------
        >>> A = ParisiMatrix(5, [1, 2], [2], n=4)
        >>> A.hadamard(A)
        ParisiMatrix(25, [1, 4], [2], n=4)
        """
        return self._entrywise(other, operator.mul, "multiply")

    def __matmul__(self, other: "ParisiMatrix | MatrixExpr") -> "ParisiMatrix":
        """c(x) = a(x)[b̃ − ∫_x^1 b] + b(x)[ã − ∫_x^1 a] − x a(x) b(x) − ∫_n^x ab, and c̃ = ã b̃ − ∫_n^1 ab."""
        first, second = self._paired(other, "multiply")
        a, b = first._pieces, second._pieces
        both, values = a.mapped(operator.mul, b), []
        for j, (u, v) in enumerate(zip(a.values, b.values, strict=True)):
            x = a.x if a.varies(j) or b.varies(j) else a.ends[j + 1]
            linear = u * (second.diagonal - b.tail(j, x)) + v * (first.diagonal - a.tail(j, x))
            values.append(_tidied(linear - x * u * v - both.head(j, x)))
        return self._of(_tidied(first.diagonal * second.diagonal - both.total), replace(a, values=tuple(values)))

    __rmatmul__ = __matmul__

    def __pow__(self, power: Entry) -> "ParisiMatrix":
        """The matrix power, for any exponent. That of the entries is `.applyfunc(lambda q: q**p)`."""
        power = entry(power, "the power")
        if power.is_Float and float(power).is_integer():
            power = sp.Integer(power)
        if power == 0:
            return self.identity(self.n)
        if power.is_Integer and 0 < power <= _MOST_FACTORS:
            return functools.reduce(operator.matmul, [self] * int(power))
        matrix = self._avoiding(power.free_symbols)
        return self._of(*spectrum.function_of(lambda y: y**power, matrix.diagonal, matrix._pieces))

    def inverse(self) -> "ParisiMatrix":
        """The inverse matrix. One with the eigenvalue 0 is refused.

        Returns
        -------
        ParisiMatrix
            A⁻¹.

        Examples
        --------
        >>> A = ParisiMatrix(5, [1, 2], [2], n=4)
        >>> A.inverse()
        ParisiMatrix(11/45, [-1/45, -4/45], [2], n=4)
        """
        return self**-1

    inv = inverse

    def _extensive(self, value: sp.Expr, per_replica: bool) -> sp.Expr:
        return self._conditional(value if per_replica else self.n * value)

    def trace(self, per_replica: bool = False) -> sp.Expr:
        """The sum of the diagonal.

        Parameters
        ----------
        per_replica : bool
            Whether to divide by n. At n = 0 the result is then the limit.

        Returns
        -------
        sympy.Expr
            Tr A.

        Examples
        --------
        >>> A = ParisiMatrix(5, [1, 2], [2], n=4)
        >>> (A @ A).trace()
        124
        """
        if self._is_written:  # its diagonal does not depend on the corners
            return self.diagonal if per_replica else self.n * self.diagonal
        return self._extensive(self.diagonal, per_replica)

    def sum(self, per_replica: bool = False) -> sp.Expr:
        """The sum of all the entries, the diagonal included.

        Parameters
        ----------
        per_replica : bool
            Whether to divide by n. At n = 0 the result is then the limit.

        Returns
        -------
        sympy.Expr
            Σ A_ab.

        Examples
        --------
        >>> A = ParisiMatrix(5, [1, 2], [2], n=4)
        >>> A.sum()
        36
        """
        return self._summed(lambda pieces: self.diagonal - pieces.total, per_replica)

    def log_det(self, per_replica: bool = False) -> sp.Expr:
        """The logarithm of the determinant.

        Parameters
        ----------
        per_replica : bool
            Whether to divide by n. At n = 0 the result is then the limit.

        Returns
        -------
        sympy.Expr
            ln det A, which is the trace of the matrix logarithm.

        Examples
        --------
        >>> A = ParisiMatrix(5, [1, 2], [2], n=4)
        >>> sp.exp(A.log_det()).simplify()
        405
        """
        return self._extensive(spectrum.function_of(sp.log, self.diagonal, self._pieces)[0], per_replica)

    def invariant(self, indices: str, per_replica: bool = False) -> sp.Expr:
        """The sum over all replica indices of a product of entries.

        Parameters
        ----------
        indices : str
            Two letters for each factor, so that "ab,ab,ac,ac" is Σ A_ab² A_ac².
        per_replica : bool
            Whether to divide by n. At n = 0 the result is then the limit.

        Returns
        -------
        sympy.Expr
            The sum.

        Examples
        --------
        >>> A = ParisiMatrix(5, [1, 2], [2], n=4)
        >>> A.invariant("ab,bc,ca")
        908
        """
        return self._summed(functools.partial(tree_sum, edges_of(indices), self.diagonal), per_replica)

    def loop(self, k: Entry, coupling: Entry = 1, per_replica: bool = False) -> sp.Expr:
        """The mean ⟨Tr′Jᵏ⟩ of a loop of couplings, if A holds the overlaps of spins with the energy −coupling·s·Js/2.

        Parameters
        ----------
        k : int or sympy.Expr
            The length of the loop.
        coupling : float or sympy.Expr
            The factor of J in the energy.
        per_replica : bool
            Whether to divide by n. At n = 0 the result is then the limit.

        Returns
        -------
        sympy.Expr
            (coupling/T)ᵏ Tr Aᵏ.

        Examples
        --------
        >>> A = ParisiMatrix(5, [1, 2], [2], n=4)
        >>> A.loop(3)
        908/T**3
        """
        return (entry(coupling, "`coupling`") / T) ** entry(k, "`k`") * (self**k).trace(per_replica)

    def eigenvalues(self) -> list[spectrum.Eigenvalue]:
        """The spectrum.

        Returns
        -------
        list of pairs
            Each value with its multiplicity: first the sum of a row, and then one for each piece of q(x).

        Examples
        --------
        >>> A = ParisiMatrix(5, [1, 2], [2], n=4)
        >>> A.eigenvalues()
        [(9, 1), (5, 1), (3, 2)]
        """
        return [replace(x, value=self._conditional(x.value)) for x in spectrum.eigenvalues(self.diagonal, self._pieces)]

    def peaks(self) -> dict[sp.Expr, sp.Expr]:
        """The δ functions in P(q), the distribution of the entries off the diagonal.

        Returns
        -------
        dict
            The weight at each position.

        Examples
        --------
        >>> x = sp.Symbol("x")
        >>> Q = ParisiMatrix(1, [x, sp.S.Half], [sp.S.Half], n=0)
        >>> Q.peaks()
        {1/2: 1/2}
        """
        return {position: self._conditional(weight) for position, weight in peaks(self._pieces).items()}

    def distribution(self, q: sp.Symbol) -> sp.Expr:
        """P(q), the distribution of the entries off the diagonal, as a formula.

        Parameters
        ----------
        q : sympy.Symbol
            Its variable, which the matrix must not contain.

        Returns
        -------
        sympy.Expr
            The density with its δ functions.

        Examples
        --------
        >>> A = ParisiMatrix(5, [1, 2], [2], n=4)
        >>> A.distribution(sp.Symbol("q"))
        DiracDelta(q - 2)/3 + 2*DiracDelta(q - 1)/3
        """
        if not isinstance(q, sp.Symbol) or q in self.free_symbols:
            raise InvalidInput(
                f"`.distribution` takes a symbol that the matrix does not contain, not {q!r}. "
                "For numbers, use `.density`."
            )
        return self._conditional(distribution(self._avoiding({q})._pieces, q))

    def density(self, q: float | Sequence[float] | np.ndarray) -> np.ndarray:
        """P(q) without its δ functions, in numbers.

        Parameters
        ----------
        q : float or array
            Where to evaluate it.

        Returns
        -------
        numpy.ndarray
            The density, in the shape of `q`.

        Examples
        --------
        >>> x = sp.Symbol("x")
        >>> Q = ParisiMatrix(1, [x, sp.S.Half], [sp.S.Half], n=0)
        >>> Q.density([0.25, 0.75]).tolist()
        [1.0, 0.0]
        """
        _require_numbers("`.density`", self._pieces.parameters)
        check_bare_numbers(q, "q")
        return density(self._pieces.merged(), np.asarray(q, dtype=float))

    def _levels(self) -> tuple[list[sp.Expr], np.ndarray]:
        """The different entries, and which of them stands at each place."""
        ends = self._pieces.ends
        whole = all(end.is_number and float(end).is_integer() and end > 0 for end in ends)
        if not whole or self._pieces.is_continuous or any(int(a) % int(b) for a, b in itertools.pairwise(ends)):
            raise InvalidInput(
                f"an explicit matrix needs steps, and whole numbers n, x1, x2, … that each divide the one before, such "
                f"as n = 12 with the breaks [6, 2]. This one has n = {self.n} and the breaks {list(self.breaks)}."
            )
        if self.n > MAX_EXPLICIT:
            raise TooLarge(
                f"an explicit matrix has at most n = {MAX_EXPLICIT}, not {self.n}. The algebra has no limit."
            )
        blocks = (np.arange(int(self.n)) // int(size) for size in ends[1:])
        return [*self.values, self.diagonal], functools.reduce(np.add, (1 * (b[:, None] == b) for b in blocks))

    def as_explicit(self) -> sp.ImmutableMatrix:
        """Write out all entries, where n and the breaks are the whole sizes of nested blocks.

        Returns
        -------
        sympy.ImmutableMatrix
            The n × n matrix. `numpy.asarray(A)` gives it in floats.

        Examples
        --------
        >>> A = ParisiMatrix(5, [1, 2], [2], n=4)
        >>> A.as_explicit()[0, :]
        Matrix([[5, 2, 1, 1]])
        """
        entries, levels = self._levels()
        return sp.ImmutableMatrix([[entries[level] for level in row] for row in levels])

    def __array__(self, dtype: DTypeLike | None = None, copy: bool | None = None) -> np.ndarray:
        entries, levels = self._levels()
        _require_numbers("an array", self.free_symbols)
        return np.array(entries, dtype=dtype or float)[levels]

    def __eq__(self, other: object) -> bool:
        """Whether they are the same matrix, however it is cut into pieces."""
        if not isinstance(other, ParisiMatrix) or sign_of(self.n - other.n) != 0:
            return False
        first, second = (self._of(matrix.diagonal, matrix._pieces.merged()) for matrix in (self, other))
        try:
            difference = first - second
        except InvalidInput:
            return False
        return all(sp.cancel(value).is_zero for value in (difference.diagonal, *difference._pieces.merged().values))

    def __hash__(self) -> int:
        return hash(float(self.n) if self.n.is_number else sp.expand(self.n))

    def _text(self, printer: Printer) -> str:
        show = printer._print
        if not is_latex(printer):
            steps = f"{show(list(self.values))}, {show(list(self.breaks))}" if self.breaks else show(self.values[0])
            variable = f", x={show(self.x)}" if self._pieces.is_continuous and self.x.name != "x" else ""
            return f"ParisiMatrix({show(self.diagonal)}, {steps}, n={show(self.n)}{variable})"
        less = ">" if self._pieces.direction == -1 else "<"
        x = show(self._avoiding(self.free_symbols).x)
        rows = (f"{show(v)} & {show(a)} {less} {x} {less} {show(b)}" for v, a, b in self._pieces.intervals)
        cases = r" \\ ".join(rows)
        return rf"\left({show(self.diagonal)};\ \begin{{cases}} {cases} \end{{cases}}\right)"


def _require_numbers(what: str, free: set[sp.Symbol]) -> None:
    if free:
        raise InvalidInput(f"{what} needs numbers for {', '.join(sorted(map(str, free)))}. Give them with `.subs`.")


def _tidied(expr: sp.Expr) -> sp.Expr:
    """Polynomials are multiplied out, so that repeated products do not nest. Quotients would only swell."""
    return expr if any(power.base.is_Add and power.exp.is_negative for power in expr.atoms(sp.Pow)) else sp.expand(expr)
