"""Gaussian couplings: the terms with a random matrix or tensor, and those with many more than N patterns."""

import math
from collections.abc import Callable, Sequence
from dataclasses import dataclass

import sympy as sp

from replicatk.errors import UnsupportedModel
from replicatk.language import algebra, words
from replicatk.language.nodes import Component, Inner
from replicatk.language.powers import finite_limit, leading
from replicatk.language.spins import Contraction
from replicatk.language.symbols import MatrixSymbol, N, SpinSymbol, StateSymbol, TensorSymbol
from replicatk.semantics import potentials
from replicatk.semantics.channels import Entry, PatternField, SiteVector


@dataclass(frozen=True)
class Coupling:
    """The term strength · v·Ww, whose `sides` are v and w; or strength · K(s), which has s on each side."""

    disorder: MatrixSymbol | TensorSymbol
    strength: sp.Expr
    sides: tuple[SiteVector, ...]

    def covariance_with(self, other: "Coupling", overlap: Callable[[SiteVector, SiteVector], sp.Expr]) -> sp.Expr:
        """Over N, that of this term in one configuration and the other term in a second one."""
        if other.disorder != self.disorder:
            return sp.S.Zero
        size = self.strength * other.strength * self.disorder.scale**2 * math.prod(x.size / N for x in self.sides)
        alike = math.prod(map(overlap, self.sides, other.sides))
        if isinstance(self.disorder, TensorSymbol):
            return size * alike / 2
        if self.disorder.symmetry == 0:
            return size * alike
        return size * (alike + self.disorder.symmetry * math.prod(map(overlap, self.sides, other.sides[::-1])))

    def covariance(self, q: sp.Expr) -> sp.Expr:
        """C(q): with one vector s, the term has the covariance N C(s·s′/N) between two configurations."""
        return self.covariance_with(self, lambda first, second: q)


def covariance_of(couplings: Sequence[Coupling], overlap: Callable[[SiteVector, SiteVector], sp.Expr]) -> sp.Expr:
    """C of their sum. Terms that share a matrix have cross terms."""
    return sp.Add(*(first.covariance_with(second, overlap) for first in couplings for second in couplings))


def coupling(term: sp.Expr, strength: sp.Expr) -> Coupling:
    """Refuses a term with a matrix or a tensor that is not linear in it, or not extensive."""
    if isinstance(term, Contraction):
        tensor, state = term.args
        disorder, sides = tensor, (SiteVector(state, state.size),) * tensor.order
    elif isinstance(term, Inner) and words.length(term.word) == 1 and _are_sitewise(term.left, term.right):
        letter, (rows, columns) = term.word[0][0], words.shape(term.word)
        disorder, sides = words.matrix_of(letter), (SiteVector(term.right, rows), SiteVector(term.left, columns))
        sides = sides if letter == disorder else sides[::-1]
    else:
        raise UnsupportedModel(
            f"`{term}` is not a Gaussian coupling between spins. A matrix may appear only once in a term, as in "
            "`v @ J @ w`, between vectors or their `map`."
        )
    if not (limit := finite_limit(strength)):
        raise UnsupportedModel(f"`{strength * term}` is not extensive. `{term}` is of order N as it stands.")
    return Coupling(disorder, limit, sides)


def _are_sitewise(*bases: sp.Basic) -> bool:
    """Whether each entry depends on its own site alone."""
    return not any(base.has(Inner, Contraction, MatrixSymbol, TensorSymbol) for base in bases)


def fixed_square(spins: StateSymbol) -> sp.Expr | None:
    """s·s over the number of sites, if it is the same in every configuration."""
    if not isinstance(spins, SpinSymbol):
        return None
    squares = {value**2 for value in spins.values} or {sp.S.One}
    return squares.pop() if len(squares) == 1 else None


def of_dense_patterns(written: sp.Expr) -> tuple[list[Coupling], sp.Expr]:
    """The couplings and the remaining energy that a sum over many more than N patterns amounts to.

    Each uncondensed pattern adds so little that their sum is Gaussian. In Hermite polynomials of its field a summand is
    Σ c_k He_k(u), and the term k has the covariance k! c_k² q^k, like a tensor of that order.
    """
    summand, fields = potentials.with_fields(written)
    field = fields[0] if len(fields) == 1 and not summand.has(Entry) else None
    square = None if field is None else fixed_square(field.vector.base)
    if field is None or square is None or not summand.is_polynomial(field.overlap):
        raise UnsupportedModel(
            f"`{potentials.families_in(written)[0]}` has many more than N patterns. Their energy `{summand}` must then "
            "be a polynomial in the overlap with one vector of spins of fixed length. Otherwise use `alpha * rk.N`."
        )
    family, u = field.family, field.variable
    power, density = leading(family.period)
    varying = sp.expand(potentials.uncondensed(summand - summand.xreplace({field.overlap: sp.S.Zero}), fields))
    # The spread of the sum is √count times that of one pattern, and must be of order √N.
    if not (potential := finite_limit(sp.expand(varying * N ** ((power - 1) / 2)))):
        raise UnsupportedModel(
            f"the sum of `{summand}` over {family.period} patterns `{family}` is not extensive. For `rk.N * m[mu]**p` "
            "the count is `alpha * rk.N**(p - 1)`."
        )
    couplings = []
    for order in range(1, sp.degree(potential, u) + 1):
        slope = sp.Poly(potential.diff(u, order), u)
        mean = sum(c * sp.factorial2(k - 1) * square ** (k // 2) for (k,), c in slope.terms() if k % 2 == 0)
        scale = sp.sqrt(2 * density / sp.factorial(order) / (family.size / N) ** order)
        if mean != 0:
            couplings.append(Coupling(TensorSymbol(family.name, order, scale), mean, (field.vector,) * order))
    mean = sp.expand(_mean_of(summand, field, square))
    if finite_limit(sp.expand(family.period * mean / N)) is None:
        raise UnsupportedModel(
            f"each of the {family.period} patterns `{family}` adds `{mean}` on average, so their sum is not extensive. "
            "Subtract that within the sum."
        )
    return couplings, sp.expand(family.period * mean) + potentials.over_condensed(summand, fields)


def _mean_of(summand: sp.Expr, field: PatternField, square: sp.Expr) -> sp.Expr:
    """Its exact mean over one pattern. The k-th cumulant of the overlap is that of an entry times Σ s^k/size^k."""
    family, spin = field.family, Component(words.EMPTY, field.vector.base)
    polynomial = sp.Poly(summand, field.overlap)
    of_entry, cumulants, moments = [sp.S.Zero], [sp.S.Zero], [sp.S.One]
    for k in range(1, polynomial.degree() + 1):
        lower = sum(math.comb(k - 1, j - 1) * of_entry[j] * family.moment(k - j) for j in range(1, k))
        of_entry.append(family.moment(k) - lower)
        is_fixed = k == 2 or (k % 2 == 0 and field.vector.base.values)
        total = family.size * square ** (k // 2) if is_fixed else algebra.dot(sp.S.One, spin**k)
        cumulants.append(of_entry[k] * total / family.size**k)
        moments.append(sum(math.comb(k - 1, j - 1) * cumulants[j] * moments[k - j] for j in range(1, k + 1)))
    return sp.Add(*(c * moments[k] for (k,), c in polynomial.terms()))
