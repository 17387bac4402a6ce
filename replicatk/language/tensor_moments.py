"""The average over random tensors. With the states held fixed, K(s), K(s′), … are jointly Gaussian."""

import functools

import sympy as sp
from sympy.utilities.iterables import partitions

from replicatk.errors import TooLarge, UnsupportedModel
from replicatk.language import algebra, words
from replicatk.language.monomials import monomials
from replicatk.language.nodes import Component
from replicatk.language.spins import Contraction
from replicatk.language.symbols import N, TensorSymbol, declared

# Of the order of a tensor times its degree.
MAX_INDICES = 48
MAX_ORDER = 12


def over_tensors(expr: sp.Expr) -> sp.Expr:
    """Other disorder is independent of them, and stays as it is."""
    total = sp.S.Zero
    for product, coefficient in monomials(expr, declared(TensorSymbol, expr)).items():
        powers = {} if product == 1 else product.as_powers_dict()
        if not all(isinstance(base, Contraction) and power.is_Integer and power > 0 for base, power in powers.items()):
            raise UnsupportedModel(f"`{product}` is no polynomial in its tensor. Expand it in a series first.")
        orders = {base: base.tensor.order for base in powers}
        if max(orders.values(), default=0) > MAX_ORDER or sum(orders[x] * powers[x] for x in powers) > MAX_INDICES:
            raise TooLarge(
                f"`{product}` is over the limits of an exact average: order {MAX_ORDER}, and {MAX_INDICES} indices in "
                "all. `rk.Hamiltonian(...).explain()` gives the covariance at large N."
            )
        total += coefficient * _paired(tuple(base for base, power in powers.items() for _ in range(power)))
    return total


@functools.lru_cache(maxsize=4096)
def _paired(factors: tuple[Contraction, ...]) -> sp.Expr:
    """Wick's theorem."""
    if not factors:
        return sp.S.One
    first, others = factors[0], factors[1:]
    return sp.Add(*(_covariance(first, x) * _paired(others[:k] + others[k + 1 :]) for k, x in enumerate(others)))


@functools.lru_cache(maxsize=256)
def _covariance(first: Contraction, second: Contraction) -> sp.Expr:
    """The variance of one coupling, times the sum over i₁ < … < i_p of x…x with x = s s′, in power sums of x."""
    if first.tensor != second.tensor:
        return sp.S.Zero
    p, x = first.tensor.order, Component(words.EMPTY, first.args[1]) * Component(words.EMPTY, second.args[1])

    def cycles(length: int, count: int) -> sp.Expr:
        return (-algebra.dot(sp.S.One, (-x) ** length) / length) ** count / sp.factorial(count)

    ordered = sp.Add(*(sp.Mul(*(cycles(*part) for part in parts.items())) for parts in partitions(p)))
    return first.tensor.scale**2 * sp.factorial(p) / (2 * N ** (p - 1)) * ordered
