"""The state with Q = 0 about which f is expanded, and whether there is one."""

import functools
from typing import NamedTuple

import sympy as sp

from replicatk.errors import UnsupportedModel
from replicatk.language.functions import corner_arguments
from replicatk.language.measures import derivative
from replicatk.language.monomials import monomials
from replicatk.language.symbols import parameters_of
from replicatk.replica.landau.cumulants import Names, pattern_cumulants
from replicatk.replica.landau.sites import Site
from replicatk.replica.symmetric.ansatz import per_replica
from replicatk.replica.theory import PatternTerm, Theory
from replicatk.semantics.channels import OrderSymbol

# Two values are the same if, evaluated to so many digits, they differ by less than this.
_DIGITS, _SAME_VALUE = 30, 1e-25


class OrderParameter(NamedTuple):
    """An order parameter of one replica: the mean of `function`. On the sphere, that of s² has no symbol."""

    symbol: sp.Symbol | None
    function: sp.Expr
    is_odd: bool


class Paramagnet:
    """Q = 0 solves the equations if flipping all spins is a symmetry. Terms linear in what is odd count as fields."""

    def __init__(self, theory: Theory) -> None:
        self.theory, h = theory, theory.hamiltonian
        _require_symmetry(theory)
        self.names = Names({x.name for x in (*parameters_of(h.expr), *theory.exponent.atoms(OrderSymbol))})
        # What one replica adds to the exponent, as a function of its order parameters.
        traces = dict.fromkeys((term.trace for term in theory.patterns), sp.S.Zero)
        self.single, candidates = self._split(per_replica(theory.energy.xreplace(traces)).xreplace({h.q: sp.S.Zero}))
        self._origin = {x.symbol: sp.S.Zero for x in candidates if x.is_odd}
        for argument in (x for x in corner_arguments(self.single) if x.xreplace(self._origin) == 0):
            raise UnsupportedModel(f"the energy has no power series where `{argument}` vanishes. Use rk.solve().")

        self.patterns = [
            (term.channel.size, *pattern_cumulants(term.trace.exponent, term.trace.field, h.q_diag, self.names))
            for term in theory.patterns
        ]
        conjugates = {x: self.curvature(x) for x in candidates if not x.is_odd}
        # An even function that enters linearly is a plain term in the weight of a spin.
        fixed = [x for x in conjugates if not any(self.curvature(x, y, everywhere=True) != 0 for y in candidates)]
        self.locals = [x for x in candidates if x not in fixed]
        exponent = sp.Add(*(value * x.function for x, value in conjugates.items()))
        self.unknowns = [x.symbol for x in self.locals if not x.is_odd]
        # The Legendre transform of the energy, in which the fixed terms cancel.
        legendre = self.single.xreplace(self._origin) - sp.Add(*(value * x.symbol for x, value in conjugates.items()))
        legendre = legendre.xreplace(dict.fromkeys((x.symbol for x in fixed), sp.S.Zero))
        if theory.multiplier is not None:
            multiplier = theory.multiplier if exponent != 0 else sp.S.One  # a bare Gaussian has ⟨s²⟩ = 1/λ
            self.locals.append(OrderParameter(None, h.sites.variable**2, False))
            if exponent != 0:
                self.unknowns.append(multiplier)
            exponent, legendre = exponent - multiplier * h.sites.variable**2 / 2, legendre + multiplier / 2
        self.site = Site(h, exponent, [x.function for x in self.locals], [x.is_odd for x in self.locals], self.names)
        self.equations = self._equations()
        self.phi = legendre + self.site.log_total + sp.Add(*(load * value for load, value, _ in self.patterns))

    def _split(self, single: sp.Expr) -> tuple[sp.Expr, list[OrderParameter]]:
        """Each site average as the sum of an even and an odd one."""
        h = self.theory.hamiltonian
        s = h.sites.variable
        found = [OrderParameter(h.q_diag, s**2, False)] if h.q_diag.is_Symbol else []
        for average in (average for average in h.averages if single.has(average.symbol)):
            g = average.function
            even, odd = (sp.expand_mul((g + sign * g.xreplace({s: -s})) / 2) for sign in (1, -1))
            if len(h.spins.outcomes) == 2:  # the two values leave room for just a constant and a field
                first = {s: h.spins.outcomes[0][0]}
                even, odd = even.xreplace(first), s * (odd / s).xreplace(first)
            if even == 0 or odd == 0:
                found.append(OrderParameter(average.symbol, even + odd, even == 0))
            else:
                found += [OrderParameter(average.symbol, even, False), OrderParameter(sp.Dummy(real=True), odd, True)]
                single = single.xreplace({average.symbol: average.symbol + found[-1].symbol})
        return single, found

    def energy_slope(self, *variables: OrderParameter, everywhere: bool = False) -> sp.Expr:
        """A derivative of `single`."""
        if any(x.symbol is None for x in variables):
            return sp.S.Zero
        slope = functools.reduce(derivative, (x.symbol for x in variables), self.single)
        slope = slope if everywhere else slope.subs(self._origin)
        if slope.has(sp.nan, sp.zoo, sp.oo, -sp.oo):
            raise UnsupportedModel(f"the energy `{self.theory.hamiltonian.site_energy}` has no power series at 0.")
        return sp.factor(slope)

    def curvature(self, *variables: OrderParameter, everywhere: bool = False) -> sp.Expr:
        """The same with the patterns, which depend on q_diag."""
        slope = self.energy_slope(*variables, everywhere=everywhere)
        if all(x.symbol == self.theory.hamiltonian.q_diag for x in variables):
            slope += sp.Add(*(load * c.joint(0, [0] * len(variables)) for load, _, c in self.patterns))
        return slope

    def _equations(self) -> dict[sp.Expr, sp.Expr]:
        """Each even order parameter equals its mean. On the sphere, so does 1."""
        even = {k: x for k, x in enumerate(self.locals) if not x.is_odd}
        for k, x in even.items():
            if x.symbol is not None or self.theory.multiplier in self.unknowns:
                self.site.name(k, x.symbol or sp.S.One)
        own = {symbol: expr for expr, symbol in self.names.symbols.items()}
        rows = {x.symbol or sp.S.One: own.get(x.symbol or sp.S.One, self.site.mean(k)) for k, x in even.items()}
        return {left: right for left, right in rows.items() if left != right}

    @property
    def starts(self) -> list[list[sp.Expr]]:
        """Guesses for the `unknowns`: their values when the spins have all sizes alike, or mostly one."""
        h, even = self.theory.hamiltonian, [x for x in self.locals if not x.is_odd][: len(self.unknowns)]
        ones = dict.fromkeys(h.sites.disorder, sp.S.One)
        sizes = sorted({abs(value) for value, _ in h.spins.outcomes}, key=str) or [sp.S.One]
        functions = [sp.S.One if x.symbol is None else x.function.xreplace(ones) for x in even]
        pure = [[g.xreplace({h.sites.variable: size}) for g in functions] for size in sizes]
        mean = [sp.Add(*column) / len(pure) for column in zip(*pure, strict=True)]
        return [mean, *([(9 * x + y) / 10 for x, y in zip(row, mean, strict=True)] for row in pure if row != mean)]

    @functools.cached_property
    def hessians(self) -> tuple[sp.Matrix, sp.Matrix, sp.Matrix]:
        """Second derivatives of the energy; and of the site's trace, within one replica and between any two."""
        size = len(self.locals)
        alike = sp.Matrix(size, size, lambda i, j: int(self.locals[i].is_odd == self.locals[j].is_odd))
        return (
            sp.Matrix(size, size, lambda i, j: alike[i, j] * self.curvature(self.locals[i], self.locals[j])),
            sp.Matrix(size, size, lambda i, j: self.site.mean(int(i), int(j))),
            sp.Matrix(size, size, lambda i, j: self.site.spread(int(i), int(j))),
        )


def _require_symmetry(theory: Theory) -> None:
    h = theory.hamiltonian
    if theory.covariance == 0 and not any(map(_varies, theory.patterns)):
        raise UnsupportedModel(
            "this Hamiltonian has no random couplings and no αN patterns, so f does not depend on Q. Use rk.solve()."
        )
    prior = dict(h.spins.outcomes)
    if set(prior) != {-value for value in prior}:
        raise UnsupportedModel(
            f"spins with the values {h.spins.values} have a mean that is not 0, so Q is never small and f has no "
            "Landau expansion. Use values that are symmetric about 0, or rk.solve()."
        )
    for value in (value for value in prior if sp.expand(prior[value] - prior[-value]) != 0):
        raise UnsupportedModel(
            f"the spins `{h.spins}` give the values {value} and {-value} different weights. That acts as a field of "
            "order 1, so Q is never small and f has no Landau expansion. Write a weak field in H, or use rk.solve()."
        )
    for potential in (p for p in theory.hamiltonian.patterns if not _is_even(p.energy, p.variable)):
        raise UnsupportedModel(
            f"the potential `{potential.energy}` of the patterns `{potential.family}` is not even in "
            f"{potential.variable}. It acts as a random field of order 1, so Q is never small. Use rk.solve()."
        )


def _varies(term: PatternTerm) -> bool:
    return bool(set(monomials(term.trace.exponent, [term.trace.field])) - {1})


def _is_even(function: sp.Expr, u: sp.Symbol) -> bool:
    """By its form, or else by its values on both sides of every corner, at generic values of the parameters."""
    if function == function.xreplace({u: -u}):
        return True
    others = sorted(function.free_symbols - {u}, key=str)
    generic = function.xreplace({x: sp.Rational(5 + 2 * k, 7 + 6 * k) for k, x in enumerate(others)})
    corners = [root for argument in corner_arguments(generic) for root in sp.solve(argument, u) if root.is_real]
    points = [
        sp.Rational(3, 11),
        sp.Rational(17, 13),
        *(c + sp.Rational(side, 10**9) for c in corners for side in (1, -1)),
    ]
    pairs = ((generic.subs(u, point), generic.subs(u, -point)) for point in points)
    return all(
        a == b or ((a - b).is_number and (a - b).is_finite and abs((a - b).evalf(_DIGITS)) < _SAME_VALUE)
        for a, b in pairs
    )
