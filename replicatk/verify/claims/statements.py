"""The claims that a user can state, from their arguments to a report or a counterexample."""

import itertools
from collections.abc import Mapping, Sequence
from dataclasses import replace
from types import EllipsisType
from typing import TypeAlias, cast

import numpy as np
import sympy as sp

from replicatk.errors import InvalidInput, ShapeError, UnsupportedModel, quoted
from replicatk.language.indices import with_cyclic_deltas
from replicatk.language.matrices import Identity, MatrixExpr
from replicatk.language.parisi import ParisiMatrix
from replicatk.language.primes import with_primes
from replicatk.language.symbols import as_scalar, kind_of
from replicatk.language.vectors import VectorExpr
from replicatk.semantics.arguments import Params
from replicatk.semantics.parameters import match, whole_number
from replicatk.verify.claims.claim import Claim
from replicatk.verify.claims.report import Report, tested
from replicatk.verify.claims.trial import settled
from replicatk.verify.examples.example import Example, fixed_values
from replicatk.verify.examples.scope import Expression

GivenMatrix: TypeAlias = MatrixExpr | ParisiMatrix | sp.MatrixBase | np.ndarray | Sequence[Sequence[sp.Expr | float]]
GivenSide: TypeAlias = sp.Expr | float | VectorExpr | GivenMatrix


def identity(lhs: GivenSide, rhs: GivenSide | EllipsisType = ..., **options: object) -> Report:
    """Check that two scalars, vectors or matrices are equal, for all sizes, parameters, disorder and states.

    Parameters
    ----------
    lhs, rhs : expression, vector, matrix or array
        The two sides. 0 stands for any kind. A `sympy.Eq` may be passed alone.
    **options
        `where=` is a condition on the examples, or a list of them. `examples=200` and `seed=0` set the length of the
        search and choose it, and `example=` evaluates the claim at that example alone. Other keywords, or `params=`,
        fix parameters and N.

    Returns
    -------
    Report
        It says whether the claim was proved or only tested. A false claim raises `Counterexample`.

    Examples
    --------
    >>> import replicatk as rk
    >>> sigma, A = rk.Vector("sigma"), rk.RandomMatrix("A", "antisymmetric")
    >>> rk.verify.identity((A @ sigma) @ (A @ sigma), -sigma @ A**2 @ sigma).status
    'proved'
    """
    if rhs is ...:
        if not isinstance(lhs, sp.Eq):
            raise InvalidInput("`identity` takes both sides, as in `identity(a, b)`. Python itself decides `a == b`.")
        lhs, rhs = lhs.args
    left, right = _read(lhs), _read(rhs)
    left, right = _like(left, right), _like(right, left)
    if _kind(left) != _kind(right):
        raise ShapeError(f"`{lhs}` is a {_kind(left)}, but `{rhs}` is a {_kind(right)}. Only 0 stands for any kind.")
    if isinstance(left, ParisiMatrix) and isinstance(right, ParisiMatrix) and sp.simplify(left.n - right.n) != 0:
        raise ShapeError(f"the matrices have n = {left.n} and n = {right.n}. Give both the same `n=`.")
    return _settled(Claim(left, "==", right), **options)


def nonnegative(expr: sp.Expr | float | VectorExpr, **options: object) -> Report:
    """Check that a scalar, or each component of a vector, is at least 0.

    Parameters
    ----------
    expr : expression or vector
        What the claim is about.
    **options
        Those of `identity`.

    Returns
    -------
    Report
        It says whether the claim was proved or only tested. A false claim raises `Counterexample`.

    Examples
    --------
    >>> import sympy as sp
    >>> import replicatk as rk
    >>> q = sp.Symbol("q", real=True)
    >>> rk.verify.nonnegative(q - sp.tanh(q), where=q > 0, examples=20).status
    'tested'
    """
    return _settled(Claim(_signed(expr), ">=", sp.S.Zero), **options)


def nonpositive(expr: sp.Expr | float | VectorExpr, **options: object) -> Report:
    """Check that a scalar, or each component of a vector, is at most 0.

    Parameters
    ----------
    expr : expression or vector
        What the claim is about.
    **options
        Those of `identity`.

    Returns
    -------
    Report
        It says whether the claim was proved or only tested. A false claim raises `Counterexample`.

    Examples
    --------
    >>> import replicatk as rk
    >>> sigma = rk.Vector("sigma")
    >>> rk.verify.nonpositive(-(sigma @ sigma)).status
    'proved'
    """
    return _settled(Claim(_signed(expr), "<=", sp.S.Zero), **options)


def negative_semidefinite(matrix: GivenMatrix, **options: object) -> Report:
    """Check that v·Mv ≤ 0 for all real vectors v.

    Parameters
    ----------
    matrix : matrix or array
        A square matrix M. For a Parisi matrix, at any n, the claim is about the sign of each eigenvalue.
    **options
        Those of `identity`.

    Returns
    -------
    Report
        It says whether the claim was proved or only tested. A false claim raises `Counterexample`.

    Examples
    --------
    >>> import replicatk as rk
    >>> rk.verify.negative_semidefinite(rk.RandomMatrix("A", "antisymmetric") ** 2).status
    'proved'
    """
    return _settled(Claim(_square(matrix), "<=", sp.S.Zero, is_form=True), **options)


def positive_semidefinite(matrix: GivenMatrix, **options: object) -> Report:
    """Check that v·Mv ≥ 0 for all real vectors v.

    Parameters
    ----------
    matrix : matrix or array
        A square matrix M. For a Parisi matrix, at any n, the claim is about the sign of each eigenvalue.
    **options
        Those of `identity`.

    Returns
    -------
    Report
        It says whether the claim was proved or only tested. A false claim raises `Counterexample`.

    Examples
    --------
    >>> import replicatk as rk
    >>> rk.verify.positive_semidefinite(rk.RandomMatrix("J", "symmetric") ** 2).status
    'proved'
    """
    return _settled(Claim(_square(matrix), ">=", sp.S.Zero, is_form=True), **options)


def _read(item: GivenSide) -> Expression:
    if isinstance(item, VectorExpr):
        return VectorExpr(_scalar(item.component))
    if isinstance(item, MatrixExpr | ParisiMatrix):
        return item
    if isinstance(item, sp.MatrixExpr) and not isinstance(item, sp.MatrixBase):
        if not all(sp.S(length).is_Integer for length in item.shape):
            raise UnsupportedModel(f"`{item}` has a symbolic shape. Give it numbers, or use an `rk.RandomMatrix`.")
        item = item.as_explicit()
    if isinstance(item, sp.MatrixBase | list | tuple) or (isinstance(item, np.ndarray) and item.ndim):
        entries = np.frompyfunc(_scalar, 1, 1)(np.array(item, dtype=object))
        if not entries.size or entries.ndim > 2:
            raise ShapeError(f"a matrix has one or two dimensions and some entries, not the shape {entries.shape}.")
        return sp.ImmutableMatrix(entries)
    return _scalar(item)


def _scalar(item: object) -> sp.Expr:
    if isinstance(item, bool | np.bool_ | sp.Rel | sp.logic.boolalg.BooleanAtom):
        raise InvalidInput(
            f"`{item}` is a condition. Write a ≤ b as `nonpositive(a - b)`, and a = b as `identity(a, b)`."
        )
    scalar = as_scalar(item[()] if isinstance(item, np.ndarray) else item, "each side of a claim")
    entries = {x: sp.Symbol(str(x), real=True) for x in scalar.atoms(sp.matrices.expressions.matexpr.MatrixElement)}
    scalar = scalar.xreplace(entries).replace(sp.Indexed, lambda base, *k: sp.Function(base.name)(*k))
    return with_cyclic_deltas(with_primes(scalar))


def _kind(item: Expression) -> str:
    return "{} × {} matrix".format(*item.shape) if isinstance(item, sp.MatrixBase) else kind_of(item)


def _like(item: Expression, other: Expression) -> Expression:
    """0 is a vector or a matrix too, `Identity` has any size, and a Parisi matrix can be written out."""
    if isinstance(other, sp.MatrixBase) and isinstance(item, ParisiMatrix):
        return item.as_explicit()
    if isinstance(item, sp.Expr) and item.is_Number and item.is_zero:
        return sp.S.Zero if _kind(other) == "scalar" else 0 * other
    if isinstance(item, MatrixExpr) and set(item.terms) <= set(Identity.terms):
        factor = sp.Add(*item.terms.values())
        if isinstance(other, sp.MatrixBase):
            return factor * sp.ImmutableMatrix.eye(other.rows)
        return ParisiMatrix(factor, n=other.n) if isinstance(other, ParisiMatrix) else item
    return item


def _signed(expr: GivenSide) -> Expression:
    if _kind(item := _read(expr)) not in ("scalar", "vector"):
        raise ShapeError(
            f"`{expr}` is a {_kind(item)}, whose sign could mean two things. Use `negative_semidefinite` or "
            "`positive_semidefinite`, or check an entry."
        )
    return item


def _square(matrix: GivenMatrix) -> Expression:
    item = _like(_read(matrix), Identity)
    if not isinstance(item, MatrixExpr | ParisiMatrix) and not getattr(item, "is_square", False):
        raise ShapeError(f"`{matrix}` is a {_kind(item)}, not a square matrix. For a scalar use `nonpositive`.")
    return item


def _require_real(claim: Claim) -> None:
    for symbol in itertools.chain(*claim.scope.scalars.values()):
        if symbol.is_real is False or (symbol.is_complex and not symbol.is_real):
            raise UnsupportedModel(f"examples are real, but `{symbol}` is declared complex. Write it as `x + I*y`.")
    if claim.is_form and claim.scope.expressions.has(sp.I):
        raise UnsupportedModel(
            f"`{claim.left}` is complex, but only real vectors are tried. A Hermitian S + iA is semidefinite if the "
            "real matrix [[S, −A], [A, S]] is."
        )


def _restricted(claim: Claim, where: object, keywords: Mapping[str, object], params: object) -> Claim:
    conditions = where if isinstance(where, list | tuple) else [where]
    if not all(isinstance(x, bool | sp.logic.boolalg.Boolean) and not isinstance(x, sp.Symbol) for x in conditions):
        raise InvalidInput(f"`where` takes conditions such as `q < 1` or `sympy.Ne(mu, nu)`, not {where!r}.")
    claim = replace(claim, where=sp.And(*conditions))
    _require_real(claim)
    symbols = [own[0] for own in claim.scope.scalars.values()]
    given = match(symbols, keywords, cast(Params, params))  # which refuses any other kind
    return replace(claim, fixed=fixed_values(given))


def _settled(
    claim: Claim,
    /,
    where: object = True,
    examples: object = 200,
    seed: object = 0,
    example: object = None,
    params: object = None,
    **keywords: object,
) -> Report:
    __tracebackhide__ = True
    claim = _restricted(claim, where, keywords, params)
    count, seed = whole_number(examples, "`examples`"), whole_number(seed, "`seed`", minimum=0)
    if example is not None:
        return tested(claim, _given(claim, example))
    return settled(claim, count, seed)


def _given(claim: Claim, values: object) -> Example:
    if not hasattr(values, "items"):
        raise InvalidInput(
            f"`example` takes a dict of values by name, or an `rk.verify.Example`, not {quoted(values)}."
        )
    scope, example = claim.scope, Example(dict(values.items()))
    needed = [*scope.scalars, *scope.functions, *(symbol.name for symbol in (*scope.arrays, *scope.indices))]
    if missing := [name for name in needed if name not in example]:
        raise InvalidInput(f"the example has no value for {', '.join(missing)}. Add them.")
    if not scope.allows(dict(example)):
        raise InvalidInput("the example breaks an assumption, a condition, a shape or a symmetry of the claim.")
    return example
