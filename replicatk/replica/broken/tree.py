"""Parisi's ansatz for any number of steps, in variables that stay finite as T → 0.

Level j = 0, …, k has the overlap q_j and the tilt y_j = x_j/T, with x_0 = n. The innermost overlap is
q_k = q_diag − Tχ. Fields and conjugates are energies. With Δ_j for the change from level j − 1, where all is 0,

    −f = own − χ̂ q_diag/2 + Σ_j y_j Δ_j(level) + Σ size · Ψ_pattern + Ψ_site.

Each Ψ averages the ψ of one replica over a Gaussian field for each level, with the tilt y_j and the variance Δ_j q
for a pattern, or Δ_j q̂ for a site. The printed equations and the solver are both put together from these pieces.
"""

import functools
from typing import NamedTuple

import sympy as sp

from replicatk.language.measures import Discrete, Line, derivative
from replicatk.language.monomials import monomials
from replicatk.language.symbols import T
from replicatk.replica.entries import corners
from replicatk.replica.nodes import symmetric
from replicatk.replica.theory import BETA, PatternTerm, Theory
from replicatk.replica.traces import OneReplica, one_pattern, one_site
from replicatk.semantics.channels import OrderSymbol, PatternChannel


class Family(NamedTuple):
    """αN patterns. At each level, gain · response is the mean square of ψ′. `curvature` is the mean of ψ″."""

    channel: PatternChannel
    replica: OneReplica
    response: OrderSymbol
    gain: sp.Expr
    curvature: OrderSymbol
    # The name of r.
    name: str
    # The thermal mean of V, or at T = 0 the entropy of u if that is known to be finite.
    thermal: sp.Expr | None
    # The curvature of a quadratic exponent, which must be positive.
    stiffness: sp.Expr


class Tree:
    def __init__(self, theory: Theory, is_cold: bool) -> None:
        self.theory, self.is_cold = theory, is_cold
        self.hamiltonian = h = theory.hamiltonian
        self.chi, self.q_hat, self.chi_hat = h.symbol("chi"), theory.pair.hat, h.symbol("chi_hat")
        self.families = [self._family(term) for term in theory.patterns]

        covariance, energy, q = theory.covariance, theory.site_energy, h.q
        self.sources = {c.hat: -derivative(energy, c.order) for c in theory.sources.values()}
        forces = (family.channel.size * family.gain * family.response for family in self.families)
        # The conjugates at a saddle point: that of q at each level, and that of χ. On the sphere the second is −λ.
        self.q_hat_value = covariance.diff(q) + sp.Add(*forces)
        self.chi_hat_value = -theory.multiplier if theory.multiplier is not None else sp.S.Zero
        if h.q_diag.is_Symbol:
            curvatures = sp.Add(*(family.channel.size * family.curvature for family in self.families))
            self.chi_hat_value = self._across(covariance.diff(q)) - 2 * derivative(energy, h.q_diag) + curvatures
        used = set().union(*(value.free_symbols for value in [*self.sources.values(), self.chi_hat_value]))
        self.unknown_averages = [average.symbol for average in h.averages if average.symbol in used]
        couplings = sp.Add(*(self.sources[c.hat] * c.order for c in theory.sources.values()))
        self.across = self._across(covariance)
        self.own = (self.across - self.q_hat * self.chi) / 2 - energy - couplings
        self.level = (covariance - self.q_hat * q) / 2
        self.bend = covariance.diff(q, 2)
        # Whether the other spins act on a site as a Gaussian field, and whether any conjugate depends on q_diag.
        self.has_noise = self.q_hat_value != 0
        self.depends_on_q_diag = self.has_noise or h.q_diag in used
        # ψ′ of a pattern is a difference over χ, unless it is in closed form. Otherwise listed spins can have χ = 0.
        self.divides_by_chi = not all(family.replica.is_quadratic for family in self.families)
        self.allows_freezing = not h.sites.is_spherical and not self.divides_by_chi

    @functools.cached_property
    def term_sizes(self) -> list[sp.Expr]:
        """About how much each kind of term can change the energy per site."""
        theory, h = self.theory, self.hamiltonian
        symbols = [*(x.symbol for x in h.averages), *h.q_diag.atoms(OrderSymbol)]
        full, empty = (theory.site_energy.xreplace(dict.fromkeys(symbols, sp.S(size))) for size in (1, 0))
        sizes = [full - empty, sp.sqrt(theory.covariance.diff(h.q).xreplace({h.q: h.sites.largest_square}))]
        for patterns in (family.channel for family in self.families):
            energy, u = patterns.energy, patterns.variable
            sizes += [energy.subs(u, side) - energy.subs(u, 0) for side in (-1, 1)]
        return [size for size in sizes if not size.has(sp.nan, sp.zoo, sp.oo, -sp.oo, sp.I)]

    @functools.cached_property
    def log_prior(self) -> sp.Expr | None:
        """The thermal mean of the logarithm of a spin's weight, if it has a prior."""
        spin = self.hamiltonian.sites.variable
        if not spin.declaration.is_weighted:
            return None
        self.hamiltonian.check_free("log_prior")
        (measure,) = self.site.psi.atoms(Discrete)
        return measure.whole_mean(sp.Piecewise(*((sp.log(weight), sp.Eq(spin, x)) for x, weight in spin.outcomes)))

    def _across(self, polynomial: sp.Expr) -> sp.Expr:
        """(Its value at q_diag, less that at the innermost q)/T, in a form that does not cancel."""
        q, q_diag = self.hamiltonian.q, self.hamiltonian.q_diag
        powers = ((int(sp.degree(x, q)), c) for x, c in monomials(polynomial, [q]).items())
        return self.chi * sp.Add(*(c * q**j * q_diag ** (k - 1 - j) for k, c in powers for j in range(k)))

    @functools.cached_property
    def site(self) -> OneReplica:
        h, sources = self.hamiltonian, list(self.theory.sources.values())
        trace = self.theory.site_trace(sources)
        exponent = symmetric(trace.single)
        if self.theory.diagonal is not None:
            exponent += self.chi_hat * h.sites.variable**2 / 2
        if self.is_cold:
            return one_site(trace, exponent, sp.oo, is_flat=True)
        return one_site(trace, sp.expand_mul(exponent / T, deep=False), is_flat=True).in_energy_units(T, T)

    def _family(self, term: PatternTerm) -> Family:
        h, exponent, u = self.hamiltonian, term.trace.exponent, term.trace.field
        in_energy, thermal = exponent.xreplace({BETA: sp.S.One}), None
        stiffness = -derivative(derivative(in_energy, u), u)
        if self.is_cold:
            replica = one_pattern(in_energy, u, self.chi, sp.oo)
            if not corners(in_energy, u):
                thermal = _at_the_peak(-sp.log(1 + self.chi * stiffness) / 2, replica.psi)
        else:
            thermal = -derivative(one_pattern(exponent, u, T * self.chi).psi, BETA).xreplace({BETA: 1 / T})
            replica = one_pattern(exponent.xreplace({BETA: 1 / T}), u, T * self.chi).in_energy_units(T, sp.S.One)
        suffix, is_square = term.suffix, term.trace.curvature is not None
        return Family(
            channel=term.channel,
            replica=replica,
            response=term.response if is_square else h.symbol("F" + suffix),
            gain=stiffness**2 if is_square else sp.S.One,
            curvature=h.symbol("K" + suffix),
            name="r" + suffix,
            thermal=thermal,
            stiffness=sp.S.One if stiffness.has(u) else 1 + self.chi * stiffness,
        )


def _at_the_peak(function: sp.Expr, psi: sp.Expr) -> sp.Expr:
    """The function where the maximum in ψ is reached. It is constant if ψ is in closed form."""
    return next((measure.whole_mean(function) for measure in psi.atoms(Line)), function)
