"""Symbolic proofs. Each function returns the rule that proves a claim, or None."""

import math
import operator

import sympy as sp
from sympy.core.function import AppliedUndef

from replicatk.errors import InvalidInput
from replicatk.language import algebra, words
from replicatk.language.matrices import MatrixExpr
from replicatk.language.nodes import Component, Inner, Leaf, unnamed
from replicatk.language.parisi import ParisiMatrix
from replicatk.language.sums import PatternSum
from replicatk.language.symbols import N, SpinSymbol, declared
from replicatk.language.vectors import VectorExpr
from replicatk.verify.claims.claim import Claim
from replicatk.verify.evaluation import balls
from replicatk.verify.examples.scope import Expression

# SymPy can take minutes to simplify, factor or cancel more operations than these, or to expand more terms or powers.
_SIMPLIFY, _FACTOR, _CANCEL, _TERMS, _POWER = 60, 300, 3000, 3000, 24
# Simplifying and cancelling bear an expansion of this many terms, and cancelling any expansion of so low a power.
_TERMS_TO_CANCEL, _LOW_POWER = 10 * _TERMS, 6
# In a bound on the length of an expansion, a higher power counts as this one, which keeps the bound within a float.
_HIGHEST_COUNTED = 99

_CANONICAL = "both sides have the same canonical form"
_CANCELLED = "the difference cancels over a common denominator"
_SIMPLIFIED = "SymPy simplifies the difference to 0"


def proof(claim: Claim) -> str | None:
    if claim.relation == "==":
        return _equality(claim.left, claim.right)
    signed = claim.sign * claim.left
    if not claim.is_form:
        scalar = signed.component if isinstance(signed, VectorExpr) else signed
        return "it is built from squares and terms of known sign" if _is_nonnegative(_prepared(scalar)) else None
    if isinstance(signed, ParisiMatrix):
        is_proved = all(_is_nonnegative(_prepared(value)) for value, _ in signed.eigenvalues())
        return "each eigenvalue has that sign" if is_proved else None
    if isinstance(signed, MatrixExpr):
        squares = "a sum of terms BᵀB" if claim.sign > 0 else "minus a sum of terms BᵀB"
        return f"by the rules for transposes, its symmetric part is {squares}" if _is_square(signed) else None
    entries = sp.ImmutableMatrix(signed).applyfunc(_prepared)
    return "elimination meets only pivots of that sign" if _is_semidefinite(entries) else None


def _equality(left: Expression, right: Expression) -> str | None:
    """The strongest rule that any entry of the difference needs."""
    try:
        parts = _parts(operator.sub(left, right))
    except InvalidInput:  # the order of symbolic breaks is open
        return None
    rules = {_vanishes(_prepared(part)) for part in parts}
    if None in rules:
        return None
    return next((rule for rule in (_SIMPLIFIED, _CANCELLED) if rule in rules), _CANONICAL)


def _parts(difference: Expression) -> list[sp.Expr]:
    if isinstance(difference, MatrixExpr):
        return list(difference.terms.values())
    if isinstance(difference, ParisiMatrix):
        return [difference.diagonal, *difference.values]
    if isinstance(difference, VectorExpr):
        return [difference.component]
    return list(difference) if isinstance(difference, sp.MatrixBase) else [difference]


def _prepared(expr: sp.Expr) -> sp.Expr:
    """With decimals as fractions, real parameters, and what the spins' values say."""
    expr = unnamed(expr).xreplace({x: _fraction(x) for x in expr.atoms(sp.Float)})
    for spins in declared(SpinSymbol, expr):
        squares = {value**2 for value in spins.values} if spins.values else {1}
        if len(squares) == 1:
            expr = expr.xreplace({Inner(spins, words.EMPTY, spins): N * squares.pop()})
    return expr


def _fraction(x: sp.Float) -> sp.Rational:
    typed = balls.from_sympy(x)
    return sp.Rational(x if isinstance(typed, balls.Ball) else typed)


def _terms(expr: sp.Basic) -> float:
    """A bound on the length of the expansion."""
    if expr.is_Pow and expr.exp.is_Rational:
        power = min(math.ceil(abs(expr.exp)), _HIGHEST_COUNTED)
        return float(math.comb(int(min(_terms(expr.base), _TERMS)) + power - 1, power))
    if isinstance(expr, Leaf) and not isinstance(expr, PatternSum):
        return 1.0
    lengths = [_terms(x) for x in expr.args]
    return sum(lengths) if expr.is_Add else math.prod(lengths, start=1.0)


def _is_real(leaf: sp.Expr) -> bool:
    """A leaf calls itself real, even if it adds up the roots or logarithms of negative numbers."""
    inside = [x for x in leaf.atoms(sp.Pow, sp.Function) if not isinstance(x, AppliedUndef | Leaf)]
    risky = [x for x in inside if not (x.is_Pow and x.exp.is_integer)]
    return isinstance(leaf, Leaf) and not leaf.has(sp.I) and all(_opaque(x).is_extended_real for x in risky)


def _opaque(expr: sp.Expr) -> sp.Expr:
    """With a plain symbol for each leaf and each integral, which keeps its sign if that is known."""
    symbols = {x: sp.Dummy(real=True) for x in expr.free_symbols if x.is_real is None}
    for leaf in algebra.outermost(expr, Leaf, sp.Integral, sp.Sum, sp.Subs, sp.Derivative):
        if not _is_real(leaf):
            symbols[leaf] = sp.Dummy()
        elif _is_nonnegative(leaf.body) if isinstance(leaf, PatternSum) else leaf.is_nonnegative:
            symbols[leaf] = sp.Dummy(nonnegative=True)
        else:
            symbols[leaf] = sp.Dummy(real=True)
    return expr.xreplace(symbols)


def _vanishes(expr: sp.Expr) -> str | None:
    if expr == 0:
        return _CANONICAL
    if expr.has(PatternSum) and _terms(expr) <= _TERMS:
        expr = expr.expand(log=False, power_base=False)
    plain = _opaque(expr)
    operations = sp.count_ops(plain)
    if operations <= _CANCEL and _cancels(plain):
        return _CANCELLED
    is_short = operations <= _SIMPLIFY and _terms(plain) <= _TERMS_TO_CANCEL
    return _SIMPLIFIED if is_short and plain.simplify() == 0 else None


def _cancels(expr: sp.Expr) -> bool:
    """As a fraction of polynomials, in everything that is no sum, product or whole power."""

    def unknowns(node: sp.Expr) -> set[sp.Expr]:
        if node.is_Add or node.is_Mul or (node.is_Pow and node.exp.is_Integer and abs(node.exp) <= _POWER):
            return set().union(*map(unknowns, node.args))
        return set() if node.is_Rational else {node}

    if any(x.exp.is_Integer and abs(x.exp) > _LOW_POWER and _terms(x) > _TERMS_TO_CANCEL for x in expr.atoms(sp.Pow)):
        return False
    symbols = {node: sp.Dummy() for node in unknowns(expr)}
    try:
        return not sp.field([sp.Dummy(), *symbols.values()], sp.QQ)[0].from_expr(expr.xreplace(symbols))
    except ZeroDivisionError:
        return False


def _is_nonnegative(expr: sp.Expr) -> bool:
    plain = _opaque(expr)
    if plain.is_nonnegative:
        return True
    if _terms(expr) > _TERMS or sp.count_ops(plain) > _FACTOR:
        return False
    return bool(sp.factor(plain).is_nonnegative or plain.expand().is_nonnegative or _is_sum_of_norms(expr.expand()))


def _is_sum_of_norms(expr: sp.Expr) -> bool:
    """Cut the word of each inner product in the middle: expr = Σ G_uv u·v, and the small matrix G is semidefinite."""
    gram: dict[tuple[sp.Expr, sp.Expr], sp.Expr] = {}
    for term in sp.Add.make_args(expr):
        weight, product = term.as_independent(Inner, as_Add=False)
        if not isinstance(product, Inner) or not words.length(product.word).is_Integer or not _is_real(product):
            return False
        letters = words.letters(product.word)
        middle = len(letters) // 2
        sign, outer = words.transpose(words.from_letters(letters[:middle]))
        key = Component(words.from_letters(letters[middle:]), product.left), Component(outer, product.right)
        gram[key] = gram.get(key, 0) + sign * weight
    vectors = list(dict.fromkeys(vector for key in gram for vector in key))
    return _is_semidefinite(sp.Matrix([[gram.get((u, v), 0) for v in vectors] for u in vectors]))


def _is_square(matrix: MatrixExpr) -> bool:
    """A single word with symbolic powers is BᵀB if it equals its transpose, with an even power in the middle."""
    if matrix.is_positive_semidefinite:
        return True
    signs = []
    for word, weight in matrix.terms.items():
        half, rest = divmod(len(word), 2)
        if word != words.transpose(word)[1] or (word and not word[half][1].is_even):
            return False
        root = words.product([(m, k / 2) for m, k in word[half : half + rest]], word[half + rest :])
        signs.append(sp.powsimp(words.transpose(root)[0] * weight))
    return all(_is_nonnegative(_prepared(sign)) for sign in signs)


def _is_semidefinite(matrix: sp.Matrix) -> bool:
    matrix = _opaque(sp.ImmutableMatrix(matrix + matrix.T)) if matrix.rows else matrix
    while matrix.rows:
        if sp.count_ops(matrix) > _FACTOR:
            return False
        pivot, row = sp.factor(matrix[0, 0]), matrix[0, 1:].applyfunc(sp.factor)
        if not pivot.is_nonnegative or (pivot == 0 and not row.is_zero_matrix and row.cols):
            return False
        matrix = matrix[1:, 1:] if pivot == 0 else matrix[1:, 1:] - row.T * row / pivot
    return True
