"""`rk.replicate(H).landau(order)`: f[Q] near Q = 0, and all that follows from it."""

import functools
import math
from collections import defaultdict
from collections.abc import Mapping
from dataclasses import dataclass, replace
from typing import NamedTuple

import numpy as np
import sympy as sp
from numpy.typing import ArrayLike
from sympy.printing.printer import Printer

from replicatk.errors import InvalidInput, ShapeError, TooLarge, UnsupportedModel
from replicatk.language import symbols
from replicatk.language.monomials import monomials
from replicatk.language.parisi import ParisiMatrix
from replicatk.language.parisi.trees import indices_of
from replicatk.language.printing import Printable, Verbatim
from replicatk.language.symbols import N, T, as_scalar, n, parameters_of, with_exact_decimals
from replicatk.language.text import is_latex
from replicatk.replica.landau.constants import Constants, value
from replicatk.replica.landau.continuous import EPSILON, ContinuousSolution, Rising
from replicatk.replica.landau.derivation import Derivation
from replicatk.replica.landau.factoring import factored
from replicatk.replica.landau.functional import Word, Written, gathered, varied, words_of
from replicatk.replica.landau.graphs import EDGE, Edges
from replicatk.replica.landau.invariants import Invariant, product_of
from replicatk.replica.landau.numerics import Stationary
from replicatk.replica.landau.paramagnet import Paramagnet
from replicatk.replica.landau.solution import LandauSolution
from replicatk.replica.theory import BETA, Theory
from replicatk.results.provenance import provenance
from replicatk.semantics.equations import Relations, aligned
from replicatk.semantics.hamiltonian import Hamiltonian
from replicatk.semantics.laws import check_weights
from replicatk.semantics.parameters import checked, exact, match, require, whole_number

MAX_ORDER = 8
_SQUARE = product_of("ab,ab")
# Where replica symmetry breaks in a field, h² is of the order of q³.
_FIELD_ORDER = 3


class Term(NamedTuple):
    """A product of invariants over n, or 1 if there are none; and how many fields and τ its coefficient holds."""

    product: tuple[Edges, ...]
    fields: int = 0
    distances: int = 0

    @property
    def degree(self) -> int:
        return sum(map(len, self.product))


class Asymptotes(NamedTuple):
    weak: sp.Expr
    strong: sp.Expr


def landau(theory: Theory, order: int = 4, field_order: int | None = None) -> "Landau":
    """f[Q] up to Q^order. The square of a field counts as Q^field_order: by default Q³, or Q^(order − 1) if less."""
    order = whole_number(order, "`order`", minimum=2)
    weight = min(_FIELD_ORDER, order - 1) if field_order is None else whole_number(field_order, "`field_order`")
    if order > MAX_ORDER:
        raise TooLarge(f"a Landau expansion goes up to order {MAX_ORDER}, not {order}. rk.solve() has all orders.")
    base = Paramagnet(theory)
    terms = [(Term(()), sp.expand_mul(-base.phi / BETA))]
    for graph, c in Derivation(base, order, weight).exponent().items():
        parts = graph.components()
        product = tuple(part for part in parts if part)
        # A lone vertex is a factor n.
        terms.append((Term(product, graph.fields), -c / BETA * n ** (len(parts) - max(len(product), 1))))
    physical = {
        term: factored(_physical(c)) if term != Term(()) else _physical(c) for term, c in gathered(terms).items()
    }
    return Landau(theory.hamiltonian, order, weight, gathered(physical.items()), _constants(base, physical[Term(())]))


# Mirrored entries of a Q that was computed in doubles may differ by this share.
_ASYMMETRY_OF_ROUNDING = 1e-12


def _physical(expr: sp.Expr) -> sp.Expr:
    return expr.xreplace({BETA: 1 / T})


def _constants(base: Paramagnet, free_energy: sp.Expr) -> Constants:
    hessians = tuple(map(_physical, base.hessians))
    named = {x: _physical(expr) for expr, x in base.names.symbols.items() if x not in base.equations and x != 1}
    equations = {left: _physical(right) for left, right in base.equations.items()}
    positive, is_spherical = list(map(_physical, base.names.positive)), base.theory.multiplier is not None
    return Constants(named, base.unknowns, equations, base.starts, free_energy, positive, hessians, is_spherical)


@dataclass(frozen=True, repr=False, eq=False)
class Landau(Printable):
    """f as a polynomial in the overlaps Q_ab between different replicas. Q_aa counts as 0."""

    hamiltonian: Hamiltonian
    order: int
    field_order: int
    _terms: Mapping[Term, sp.Expr]
    _constants: Constants
    # The temperature from which τ is measured, after `.near()`.
    _origin: sp.Expr | None = None

    @functools.cached_property
    def _own(self) -> list[sp.Symbol]:
        return sorted(parameters_of(self.hamiltonian.expr) - {N, T}, key=str)

    @property
    def tau(self) -> sp.Symbol:
        """T_c − T."""
        return sp.Symbol(self.hamiltonian.symbol("tau").name, real=True)

    @functools.cached_property
    def _coefficients(self) -> dict[tuple[Edges, ...], sp.Expr]:
        found = gathered((term.product, c) for term, c in self._terms.items())
        return dict(sorted(found.items(), key=lambda item: (sum(map(len, item[0])), item[0])))

    @property
    def terms(self) -> Relations:
        """Each product of invariants, with its coefficient in n f. The part of f without Q stands under n."""
        return Relations((sp.Mul(*map(Invariant, p)) if p else n, c) for p, c in self._coefficients.items())

    @property
    def free_energy(self) -> sp.Expr:
        return sp.Add(*(c * product / n for product, c in self.terms.items()))

    def coefficient(self, indices: str) -> sp.Expr:
        """That of (1/n) Σ Q…Q in f. "ab,bc,ca" is Tr Q³."""
        if (degree := sum(map(len, product := product_of(indices)))) > self.order:
            raise InvalidInput(f"`{indices}` lies beyond the order {self.order}. Use `.landau({degree})`.")
        return self._coefficients.get(product, sp.S.Zero)

    @property
    def definitions(self) -> Relations:
        """The averages in the paramagnet that the coefficients name, and the equations that it solves."""
        constants, used = self._constants, sp.Tuple(*self._terms.values()).free_symbols
        rows = dict(constants.equations)
        while new := [
            x for x in constants.named if x in used | sp.Tuple(*rows.values()).free_symbols and x not in rows
        ]:
            rows |= {x: constants.named[x] for x in new}
        return Relations(rows.items())

    def __call__(self, Q: ParisiMatrix | sp.MatrixBase | ArrayLike) -> sp.Expr:
        """f at a Parisi matrix, or at any symmetric array. The diagonal is ignored."""
        if isinstance(Q, ParisiMatrix):
            size, bare = Q.n, Q - Q.diagonal * ParisiMatrix.identity(Q.n)
            per_replica = functools.cache(lambda edges: bare.invariant(Invariant(edges).indices, per_replica=True))
        else:
            size, matrix = _off_diagonal(Q)
            per_replica = functools.cache(lambda edges: sp.sympify(Invariant(edges).of_array(matrix)) / size)
        terms = self._coefficients.items()
        return sp.Add(*(c.subs(n, size) * size ** max(len(p) - 1, 0) * sp.Mul(*map(per_replica, p)) for p, c in terms))

    def in_numbers(self, Q: np.ndarray, point: Mapping[sp.Symbol, float]) -> dict[tuple[int, int], float]:
        """The parts of f at an array, by their powers of Q and of the fields. `point` has T and the parameters."""
        size, matrix = _off_diagonal(Q)
        numbers, parts = self._constants.at(exact({**point, n: int(size)})), defaultdict[tuple[int, int], float](float)
        for term, c in self._terms.items():
            invariants = math.prod(Invariant(edges).of_array(matrix) for edges in term.product)
            parts[term.degree, term.fields] += value(c, numbers) * (invariants / len(matrix) if term.product else 1)
        return dict(parts)

    def _mass(self) -> sp.Expr:
        """The coefficient of Tr Q². Without one, what needs a continuous transition is refused."""
        mass = sp.Add(*(c for term, c in self._terms.items() if term.product == _SQUARE and not term.fields))
        if mass == 0:
            raise UnsupportedModel(
                "f has no term Tr Q², so Q = 0 stays stable and any transition is discontinuous. Use rk.solve()."
            )
        return mass

    def _require_solvable(self) -> None:
        self._mass()
        if self.order < 4:
            raise UnsupportedModel("the quartic terms decide how replica symmetry breaks. Use `.landau(4)`.")

    def _explicit(self, expr: sp.Expr) -> sp.Expr:
        if self._constants.unknowns:
            raise UnsupportedModel(
                f"the coefficients depend on T through {self._constants.unknowns}, which has no closed form. "
                '`.coefficient("ab,ab")` vanishes at the transition, and the other members work without `.near()`.'
            )
        return self._constants.explicit(expr)

    @functools.cached_property
    def critical_temperature(self) -> sp.Expr:
        """The highest T at which the coefficient of Tr Q² vanishes without a field."""
        if self._origin is not None:
            return self._origin
        numerator, warm = sp.numer(factored(self._explicit(self._mass()))), sp.Dummy(real=True)
        roots = sp.roots(numerator.subs(T, warm), warm) if numerator.is_polynomial(T) else {}
        real = [factored(root) for root in roots if root != 0 and root.is_real is not False]
        highest = [root for root in real if all((root - other).is_nonnegative for other in real)]
        if not highest:
            raise UnsupportedModel(
                f"cannot pick the highest root in T of `{numerator}`. Name it, as in `.near(T=1)`, or declare the "
                "parameters positive."
            )
        return highest[0]

    def near(self, T: sp.Expr | float | None = None) -> "Landau":
        """The coefficients as series in τ = T_c − T, which counts as Q does."""
        if self._origin is not None:
            raise InvalidInput("this expansion is in τ already. Call `.near()` once, before `.truncated()`.")
        origin = self.critical_temperature if T is None else with_exact_decimals(as_scalar(T, "`T`"))
        if sp.simplify(self._taylor(self._mass(), origin, 0)) != 0:
            raise InvalidInput(f"T = {origin} is not critical: `{self._mass()}` does not vanish there. Leave out `T=`.")
        terms = []
        for term, c in self._terms.items():
            if not term.product:
                terms.append((term, self._explicit(c).subs(symbols.T, origin - self.tau)))
                continue
            room = self.order - term.degree - (self.field_order * term.fields + 1) // EDGE
            terms += [(term._replace(distances=k), self._taylor(c, origin, k) * self.tau**k) for k in range(room + 1)]
        return replace(self, _terms=gathered(terms), _origin=origin)

    def _taylor(self, expr: sp.Expr, origin: sp.Expr, k: int) -> sp.Expr:
        c = factored(self._explicit(expr).diff(T, k).subs(T, origin) * (-1) ** k / sp.factorial(k))
        if c.has(sp.nan, sp.zoo):
            raise UnsupportedModel(f"`{expr}` diverges at T = {origin}, where another order parameter is critical too.")
        return c

    def truncated(self) -> "Landau":
        """Parisi's truncation, a model of its own with the same solution to leading order.

        Beyond the third order it keeps just the sums Σ Q_ab^k over two replicas, which are what breaks their
        symmetry. Each coefficient keeps only its leading power of τ, and what does not depend on Q is dropped.
        """
        kept: dict[tuple[tuple[Edges, ...], int], Term] = {}
        for term in sorted(self._terms, key=lambda term: term.distances):
            if term.product and (term.degree <= 3 or sum(len(indices_of(edges)) for edges in term.product) == 2):
                kept.setdefault((term.product, term.fields), term)
        return replace(self, _terms={term: self._terms[term] for term in kept.values()})

    def _words(self, field_order: int | None = None) -> dict[Word, sp.Expr]:
        """With `field_order`, each coefficient carries its order as a power of ε. That of Tr Q² is small."""
        terms = []
        for term, c in self._terms.items():
            if field_order is not None:
                distances = max(term.distances, term.product == _SQUARE and not term.fields)
                c = c * EPSILON ** (field_order * term.fields + EDGE * distances)
            terms += [(word, c * d) for word, d in words_of(term.product).items()] if term.product else []
        return gathered(terms)

    @functools.cached_property
    def _written(self) -> Written:
        return Written(self._own)

    @functools.cached_property
    def functional(self) -> sp.Expr:
        """f for a Parisi matrix, in terms of `Function("q")` on [n, 1]."""
        return self._coefficients.get((), 0) + self._written.whole(self._words())

    @functools.cached_property
    def variation(self) -> sp.Expr:
        """δf/δq(x), which vanishes at a solution."""
        return self._written.local(varied(self._words()))

    def _rising(self, order: int, field_order: int, has_field: bool = True) -> Rising:
        self._require_solvable()
        chosen = replace(self, _terms={term: c for term, c in self._terms.items() if has_field or not term.fields})
        plateaus = (sp.Symbol(self.hamiltonian.symbol(name).name, nonnegative=True) for name in ("q0", "q1"))
        return Rising(varied(chosen._words(field_order)), order, *plateaus)

    @functools.cached_property
    def solution(self) -> ContinuousSolution:
        """The continuous q(x) and the conditions for its plateaus, to the order that this expansion determines."""
        rising = self._rising(self.order, self.field_order)
        matrix, q0 = rising.matrix(self.hamiltonian.q_diag, self._written.x), rising.q0
        q1, lower = self._rising(4, _FIELD_ORDER, has_field=False).leading()
        parts = monomials(lower, [q0])
        root = factored(-parts.get(q0**2, 0) / parts[q0**3])
        upper, lower = (sp.Eq(x.subs(EPSILON, 1), 0, evaluate=False) for x in (rising.upper, rising.lower))
        leading = Relations([(q0, sp.Max(0, root, evaluate=False)), (rising.q1, q1)])
        return ContinuousSolution(matrix, q0, rising.q1, (upper, lower), leading)

    @functools.cached_property
    def surface(self) -> sp.Eq:
        """Where the plateaus meet, to leading order. Below T_c, a positive left side means broken symmetry."""
        rising = self._rising(4, _FIELD_ORDER)
        q1, lower = rising.leading()
        small = [n, self.tau] if self._origin is not None else [n]
        parts = monomials(lower.subs(rising.q0, q1), small).items()
        return sp.Eq(sp.Add(*(monomial * factored(c) for monomial, c in parts)), 0, evaluate=False)

    @functools.cached_property
    def in_a_field(self) -> Asymptotes:
        """The lower plateau q₀ to leading order, where the field is weak or strong against n − x(0).

        x(0) may move with τ. The weak form needs n < x(0): above that, q₀ tends to its value in `.solution.leading`.
        """
        rising = self._rising(4, _FIELD_ORDER)
        parts = monomials(rising.leading()[1], [rising.q0])
        if sp.S.One not in parts:
            raise UnsupportedModel("this Hamiltonian has no field. `.solution.leading` has its plateaus.")
        return Asymptotes(*(sp.root(factored(-parts[sp.S.One] / parts[rising.q0**k]), k) for k in (2, 3)))

    def solve(self, params: Mapping[sp.Symbol | str, float] | None = None, **point: float) -> LandauSolution:
        """The stationary point of this polynomial that grows out of Q = 0, at numbers for `T` or `tau` and the rest."""
        known = [T, n, *self._own] if self._origin is None else [T, n, *self._own, self.tau]
        given = {n: 0.0} | {x: checked(x, number) for x, number in match(known, point, params).items()}
        if self._origin is not None and (T in given) == (self.tau in given):
            raise InvalidInput(f"give either `T` or `{self.tau}` = {self._origin} − T.")
        needs_temperature = self._origin is None or self.tau not in given
        require([*self._own, T] if needs_temperature else [*self._own], given, known)
        check_weights([self.hamiltonian.expr], given)
        numbers = exact(given)
        if self._origin is not None:
            absent, present = (T, self.tau) if self.tau in given else (self.tau, T)
            numbers[absent] = (self._origin - present).xreplace(numbers)
        if numbers[T] <= 0:
            raise InvalidInput(f"a Landau expansion needs T > 0, not {float(numbers[T])}. Use rk.solve() at T = 0.")
        if given[n] < 0 and any(potential.is_hard for potential in self.hamiltonian.patterns):
            raise UnsupportedModel("under hard constraints, samples without any state dominate at n < 0. Use n ≥ 0.")
        self._require_solvable()
        attributes = provenance(self.hamiltonian, [self.hamiltonian.expr], {x: float(y) for x, y in numbers.items()})
        attributes["method"] = f"Landau expansion to order {self.order}"
        numbers = self._constants.at(numbers)
        words = gathered((word, value(c, numbers)) for word, c in self._words().items())
        constant = value(self._coefficients.get((), sp.S.Zero), numbers)
        return Stationary(words, given[n]).solution(constant, self.hamiltonian.q_diag, attributes)

    def _text(self, printer: Printer) -> str:
        terms = [printer._print(c * product / n) for product, c in self.terms.items()] or ["0"]
        signed = (f"- {term[1:].lstrip()}" if term.startswith("-") else f"+ {term}" for term in terms[1:])
        total = (r" \\ &\quad " if is_latex(printer) else "\n    ").join([terms[0], *signed])
        rows = [("f", Verbatim(total)), *((printer._print(x), expr) for x, expr in self.definitions.items())]
        return aligned(
            [*rows, (printer._print(self.tau), self._origin - T)] if self._origin is not None else rows, printer
        )


def _off_diagonal(Q: sp.MatrixBase | ArrayLike) -> tuple[sp.Integer, np.ndarray]:
    matrix = np.array(Q, dtype=object)
    if matrix.ndim != 2 or not 0 < len(matrix) == matrix.shape[1]:
        raise ShapeError(f"Q must be an `rk.ParisiMatrix` or a square array, not one of the shape {matrix.shape}.")
    np.fill_diagonal(matrix, 0)
    if not any(isinstance(entry, sp.Basic) for entry in matrix.flat):
        matrix = matrix.astype(float)
        is_symmetric = np.allclose(matrix, matrix.T, rtol=_ASYMMETRY_OF_ROUNDING, atol=0)
    else:
        is_symmetric = bool((matrix == matrix.T).all())
    if not is_symmetric:
        raise InvalidInput("Q must be symmetric and finite. Pass `(Q + Q.T) / 2`.")
    return sp.Integer(len(matrix)), matrix
