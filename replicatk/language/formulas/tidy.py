"""The algebra between averages and functions, arranged by powers of β as in 1 − β(1 − q). No value changes."""

import functools

import sympy as sp

from replicatk.language.formulas.signs import Scale, Sign, distributed
from replicatk.language.functions import Grouped
from replicatk.language.measures import Variable
from replicatk.language.monomials import monomials
from replicatk.language.nodes import Leaf
from replicatk.language.symbols import n

# The names of the break points. Like n, each counts replicas, and papers collect the terms that it multiplies.
_BREAKS = ("x[", "x'[", "beta_x[", "beta_x'[")
# SymPy can take minutes to factor a polynomial in more symbols than this.
_MOST_SYMBOLS = 6


@functools.lru_cache(maxsize=4096)
def tidy(expr: sp.Basic) -> sp.Basic:
    """Sums that are factors come back as `Grouped`, so that SymPy leaves their signs alone."""
    if not expr.args or (isinstance(expr, Leaf) and not isinstance(expr, Sign)):
        return expr
    if isinstance(expr, sp.MatrixBase):
        return expr.applyfunc(tidy)
    if isinstance(expr, Grouped):
        return tidy(expr.args[0])
    if isinstance(expr, sp.log) and _is_rational(expr.args[0]):
        return sp.log(_opened(_factored(expr.args[0])), evaluate=False)
    if expr.is_Add or expr.is_Mul or (expr.is_Pow and expr.exp.is_Integer):
        return _sum(expr)
    if expr.is_Pow:
        base = tidy(expr.base)
        return sp.Pow(Grouped(base) if base.is_Add or base.is_Mul else base, tidy(expr.exp))
    return expr.func(*map(_argument, expr.args))


def _argument(expr: sp.Basic) -> sp.Basic:
    """With β or a bracket outside, if each term has it, as in tanh β(h + z)."""
    total = tidy(expr)
    if total.is_Add and any(isinstance(x, Scale) or isinstance(x.as_base_exp()[0], Grouped) for x in _shared(total)):
        return _with_common_factor(total)
    return total


def _shared(total: sp.Add) -> set[sp.Expr]:
    return set.intersection(*(set(sp.Mul.make_args(term.as_coeff_Mul()[1])) for term in total.args))


def _is_rational(expr: sp.Expr) -> bool:
    """Whether it is a ratio of polynomials in the parameters and the order parameters, with exact coefficients."""
    if expr.is_Add or expr.is_Mul:
        return all(map(_is_rational, expr.args))
    if expr.is_Pow:
        return bool(expr.exp.is_Integer) and _is_rational(expr.base)
    if isinstance(expr, Variable):
        return isinstance(expr, Scale)
    return bool(expr.is_Symbol or expr.is_Rational or expr.is_NumberSymbol)


def _is_polynomial(expr: sp.Expr) -> bool:
    """Single symbols may stand in a denominator."""
    return _is_rational(expr) and not any(x.exp < 0 and not x.base.is_Symbol for x in expr.atoms(sp.Pow))


def _sum(expr: sp.Expr) -> sp.Expr:
    polynomial, others = sp.sift(sp.Add.make_args(sp.Add(*distributed(expr))), _is_polynomial, binary=True)
    total = sp.Add(_collected(sp.Add(*polynomial)), *map(_product, others))
    # Once the brackets agree, more terms may cancel.
    return sp.Add(*map(_opened, sp.Add.make_args(total)))


def _opened(term: sp.Expr) -> sp.Expr:
    """Without brackets that nothing multiplies."""
    return term.args[0] if isinstance(term, Grouped) else term


def _collected(polynomial: sp.Expr) -> sp.Expr:
    counters = [x for x in polynomial.free_symbols if isinstance(x, Scale) or x == n or x.name.startswith(_BREAKS)]
    parts = monomials(sp.expand(polynomial), counters).items()
    return sp.Add(*(_opened(power * _shortest(c, is_alone=power == 1)) for power, c in parts))


@functools.lru_cache(maxsize=1024)
def _shortest(polynomial: sp.Expr, is_alone: bool) -> sp.Expr:
    """As a product, or as a sum with its common factor outside."""
    polynomial = sp.expand(polynomial)
    if not polynomial.is_Add:
        return polynomial
    forms = [sp.factor_terms(polynomial, clear=not is_alone), _in_factors(polynomial)]
    best = min([polynomial, *forms] if is_alone else forms, key=length)
    if is_alone and best.is_Add:
        return best
    factors = (factor.as_base_exp() for factor in sp.Mul.make_args(best))
    return sp.Mul(*(_bracket(base, is_monic=False) ** power for base, power in factors))


def _in_factors(rational: sp.Expr) -> sp.Expr:
    """With many symbols only what its terms share is taken out."""
    if len(rational.free_symbols) <= _MOST_SYMBOLS:
        return sp.factor(rational)
    factors = (factor.as_base_exp() for factor in sp.Mul.make_args(sp.together(rational)))
    return sp.Mul(*(sp.factor_terms(sp.expand(base)) ** power for base, power in factors))


def length(expr: sp.Expr) -> int:
    """The count of its symbols and numbers. A sign costs nothing."""
    return sum(1 for node in sp.preorder_traversal(expr) if not node.args and node != -1)


def _bracket(total: sp.Expr, is_monic: bool) -> sp.Expr:
    """A sum in brackets whose simplest term is positive, or has the coefficient 1 if `is_monic`."""
    if not total.is_Add:
        return total
    # The last of equals leads, which makes it q[1] − q[0].
    terms = sorted(total.args, key=lambda term: sp.default_sort_key(term.as_coeff_Mul()[1]), reverse=True)
    lead = min(terms, key=lambda term: length(term.as_coeff_Mul()[1]) - int(term.is_Number)).as_coeff_Mul()[0]
    unit = lead if is_monic else sp.sign(lead)
    return unit * Grouped(sp.Add(*(term / unit for term in total.args)))


@functools.lru_cache(maxsize=1024)
def _factored(rational: sp.Expr) -> sp.Expr:
    """Irreducible factors, so that a denominator looks the same wherever it stands."""
    product = sp.S.One
    for base, power in (factor.as_base_exp() for factor in sp.Mul.make_args(_in_factors(rational))):
        if base.is_Add:
            unit, bracket = _bracket(base, is_monic=True).as_coeff_Mul()
            base = unit * Grouped(_collected(bracket.args[0]))
        product *= base**power
    return product


def _product(term: sp.Expr) -> sp.Expr:
    product = sp.S.One
    for factor in sp.Mul.make_args(term):
        base, power = factor.as_base_exp() if factor.is_Pow and factor.exp.is_Integer else (factor, 1)
        if not base.is_Add:
            product *= tidy(base) ** power
        elif _is_polynomial(base) and power > 0:
            product *= min(_shortest(base, is_alone=False), _factored(base), key=length) ** power
        elif _is_rational(base) and power < 0:
            product *= _factored(base) ** power
        else:
            product *= _with_common_factor(tidy(base)) ** power
    return product


def _with_common_factor(total: sp.Expr) -> sp.Expr:
    """A tidy sum as a factor."""
    if not total.is_Add:
        return total
    common = sp.Mul(*_shared(total))
    sign = -1 if all(term.could_extract_minus_sign() for term in total.args) else 1
    return sign * common * Grouped(sp.Add(*(_opened(sign * term / common) for term in total.args)))
