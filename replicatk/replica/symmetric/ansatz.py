"""The replica-symmetric ansatz: the free energy, its saddle-point equations and their stability."""

import functools
from collections.abc import Callable, Mapping

import sympy as sp

from replicatk.errors import UnsupportedModel
from replicatk.language.formulas.formula import PrintedFormula, bare
from replicatk.language.formulas.sheet import Row
from replicatk.language.matrices import RandomMatrix
from replicatk.language.measures import derivative, nested_mean
from replicatk.language.symbols import T, n
from replicatk.replica.broken.ansatz import Broken
from replicatk.replica.display import REPLICON, Formulas
from replicatk.replica.laplace.limit import Laplace
from replicatk.replica.nodes import PatternTrace, ReplicaSum, SiteTrace, symmetric
from replicatk.replica.substitution import Ansatz
from replicatk.replica.symmetric.anomalous import pattern_response, site_response
from replicatk.replica.symmetric.stability_line import Saddle, at_low_temperature, near_a_point
from replicatk.replica.theory import BETA, ExactParams, Theory, named_values
from replicatk.replica.tidying import by_coefficient, by_power_of_temperature, quotient, with_factored_logarithms
from replicatk.replica.traces import symmetric_pattern, symmetric_site
from replicatk.semantics.channels import OrderSymbol


def per_replica(exponent: sp.Expr) -> sp.Expr:
    """φ from nφ. Each piece is n times something that is regular at n = 0."""
    pieces = exponent.atoms(ReplicaSum, SiteTrace, PatternTrace)
    regular = exponent.xreplace(dict.fromkeys(pieces, sp.S.Zero))
    return sp.cancel(regular / n) + (exponent - regular).xreplace({piece: _over_n(piece) for piece in pieces})


def _over_n(piece: sp.Expr) -> sp.Expr:
    if isinstance(piece, ReplicaSum):
        return (n - 1) ** (len(piece.replicas) - 1) * symmetric(piece.body)
    return (symmetric_site(piece) if isinstance(piece, SiteTrace) else symmetric_pattern(piece)).value


class ReplicaSymmetric(Ansatz):
    """All replicas are alike: Q_ab = q for a ≠ b. `rk.solve` evaluates exactly these expressions."""

    steps, breaks, is_cold = 0, (), False

    theory: Theory

    def __init__(self, theory: Theory) -> None:
        self.theory, self.hamiltonian, self.parameters = theory, theory.hamiltonian, theory.parameters()
        conjugates = [*theory.sources.values(), theory.pair, *filter(None, [theory.diagonal])]
        self._site = symmetric_site(theory.site_trace(conjugates))
        self._patterns = [symmetric_pattern(term.trace) for term in theory.patterns]
        self._hats = {c.hat: sp.expand_mul(symmetric(c.value).xreplace({BETA: 1 / T})) for c in conjugates}
        self._substitutions = {BETA: 1 / T}
        if theory.diagonal is not None and theory.multiplier is not None:
            # λ is the whole coefficient of −s²/2 that a spin feels, which keeps it of the order of 1/T.
            self._substitutions[theory.diagonal.hat] = theory.pair.hat - theory.multiplier
        # Each order parameter is the slope of the site's trace in its conjugate.
        self._slopes = {c.order: quotient(derivative(self._site.value, c.hat), c.weight) for c in conjugates}
        self._averages = {x: self._physical(slope) for x, slope in self._slopes.items()}
        self.responses: dict[OrderSymbol, sp.Expr] = {}
        for term, trace in zip(theory.patterns, self._patterns, strict=True):
            slope = quotient(derivative(trace.value, self.hamiltonian.q), term.gain * (n - 1) / 2)
            self.responses[term.response] = self._physical(slope)
            if (q_diag := self.hamiltonian.q_diag).is_Symbol:
                slope = (2 * derivative(trace.value, q_diag) - term.shift) / term.gain
                self.responses[term.response_diag] = self._physical(slope)

    def __reduce__(self) -> tuple[object, ...]:
        return ReplicaSymmetric, (self.theory,)

    def _physical(self, expr: sp.Expr, tidy: Callable[[sp.Expr], sp.Expr] = quotient) -> sp.Expr:
        """With β = 1/T, tidied, and then with the conjugates eliminated."""
        return tidy(expr.xreplace(self._substitutions)).xreplace(self._hats)

    @functools.cached_property
    def free_energy(self) -> sp.Expr:
        """f = −T ln⟨⟨Zⁿ⟩⟩/(nN) at the solutions of `equations`, which make it stationary."""
        couplings = sp.Add(*(c.weight * c.hat * c.order for c in self.theory.conjugates))
        phi = self._physical(per_replica(self.theory.energy) - couplings + self._site.value, with_factored_logarithms)
        return PrintedFormula(
            by_coefficient(sp.Add(*(-T * term for term in sp.Add.make_args(phi))), by_power_of_temperature)
        )

    @functools.cached_property
    def unknowns(self) -> list[OrderSymbol]:
        """The order parameters on which a conjugate depends. The others follow from these."""
        used = set().union(*(value.xreplace(self.responses).free_symbols for value in self._hats.values()))
        return [x for x in [*self._averages, self.theory.multiplier] if isinstance(x, OrderSymbol) and x in used]

    @functools.cached_property
    def equations(self) -> Formulas:
        """Each order parameter equals its average. On the sphere, one more equation fixes λ."""
        h = self.hamiltonian
        rows: list[tuple[sp.Expr, sp.Expr]] = [
            (x, self._averages[x]) for x in self.unknowns if x != self.theory.multiplier
        ]
        if self.theory.multiplier is not None:
            known = h.q if h.q in self.unknowns else 0
            rows.append((1 - known, self._physical(self._slopes[h.q_diag] - self._slopes.get(known, 0))))
        return Formulas([*rows, *self.responses.items()])

    @functools.cached_property
    def residuals(self) -> list[sp.Expr]:
        """For each of the `unknowns`, a function of them that vanishes at a solution. That of λ is 1 − s·s/N."""
        found = {
            x: (x - value).xreplace(self.responses) for x, value in self.equations.items() if x not in self.responses
        }
        if self.theory.multiplier is not None and (q := self.hamiltonian.q) in found:
            found[1 - q] += found[q]
        return list(found.values())

    @functools.cached_property
    def longitudinal(self) -> sp.Matrix:
        """The Jacobian of the residuals. Its eigenvalues, with λ eliminated, are the modes that keep the symmetry."""
        size = len(self.unknowns)
        return sp.Matrix(size, size, lambda i, j: derivative(self.residuals[i], self.unknowns[j]))

    @functools.cached_property
    def replicon(self) -> sp.Expr:
        """The mode that breaks the symmetry; positive where that is stable.

        Along it the energy's curvature in Q and the site's in the conjugate each act as a plain number.
        """
        theory, q = self.theory, self.hamiltonian.q
        patterns = (
            term.channel.size * trace.response(2) for term, trace in zip(theory.patterns, self._patterns, strict=True)
        )
        curvature = sp.Add(*map(self._physical, [BETA**2 * theory.covariance.diff(q, 2), *patterns]))
        return PrintedFormula(1 - curvature * self._physical(self._site.response(2)))

    @functools.cached_property
    def anomalous(self) -> sp.Matrix:
        """Its eigenvalues are the modes in which one replica differs from the rest, normalised like `longitudinal`."""
        theory, h = self.theory, self.hamiltonian
        own = {c: average.function for average, c in theory.sources.items() if c.order in self.unknowns}
        diagonal = [theory.diagonal] if theory.diagonal and (theory.multiplier or h.q_diag in self.unknowns) else []
        functions, conjugates = [*own.values(), *[h.sites.variable**2] * len(diagonal)], [*own, *diagonal]
        site = site_response(self._site, functions, h.sites.variable, [c.share for c in conjugates])
        if theory.multiplier:  # its own λ holds each replica on the sphere
            keep = [*range(len(own)), -1]
            site, conjugates = site[keep, keep] - site[keep, -2] * site[-2, keep] / site[-2, -2], list(own)
        conjugates.append(theory.pair)
        energy = sp.Matrix([[derivative(symmetric(c.value), other.order) for other in conjugates] for c in conjugates])
        for term, trace in zip(theory.patterns, self._patterns, strict=True):
            response = term.channel.size * pattern_response(trace, has_diagonal=h.q_diag.is_Symbol)
            energy[-response.rows :, -response.rows :] += response
        site, energy = (matrix.applyfunc(lambda x: self._physical(x, sp.sympify)) for matrix in (site, energy))
        return sp.eye(len(conjugates)) - site * energy

    @functools.cached_property
    def energy(self) -> sp.Expr:
        """⟨H⟩/N = −∂φ/∂β. Only the explicit β counts, because φ is stationary."""
        slope = derivative(per_replica(self.theory.energy), BETA)
        energy = sp.Add(*(self._physical(-term) for term in sp.Add.make_args(slope)))
        known = {x: value for x, value in self._averages.items() if x.is_Symbol and x not in self.unknowns}
        return PrintedFormula(energy.xreplace(known))

    @property
    def entropy(self) -> sp.Expr:
        """(energy − f)/T, which is −∂f/∂T at fixed n."""
        return PrintedFormula((self.energy - self.free_energy) / T)

    @property
    def magnetization(self) -> sp.Expr:
        return PrintedFormula(self.observables["magnetization"])

    @functools.cached_property
    def observables(self) -> Mapping[str, sp.Expr | tuple[sp.Expr, ...]]:
        """All that a solution reports, by name. A family of overlaps is a tuple."""
        h = self.hamiltonian

        def value(x: sp.Expr) -> sp.Expr:
            return self._averages[x] if x.is_Symbol and x not in self.unknowns else x

        found = {"q": value(h.q), "q_diag": value(h.q_diag), **self.theory.averages_by_name(value)}
        for term, trace in zip(self.theory.patterns, self._patterns, strict=True):
            # By parts, the thermal mean of u is z + (q_diag − q) ψ′(z).
            mean = trace.field + (h.q_diag - h.q) * derivative(trace.psi, trace.field)
            found["r" + term.suffix] = self._physical(term.channel.variance * nested_mean(mean**2, trace.measures))
        return found | {"energy": bare(self.energy), "entropy": bare(self.entropy)}

    def loop(self, k: sp.Expr | int, matrix: RandomMatrix | str | None = None) -> sp.Expr:
        """⟨Tr′Jᵏ⟩, from the two eigenvalues of Q. At k = 2, its excess over the untilted value."""
        q, q_diag = self.hamiltonian.q, self.hamiltonian.q_diag
        return self.theory.loop_factor(matrix) ** k * ((q_diag + (n - 1) * q) ** k + (n - 1) * (q_diag - q) ** k)

    def zero_temperature(self, n: sp.Expr | float = 0) -> Broken | Laplace:
        """The limit T → 0 of the free energy and its equations. It depends on the sign of n."""
        return Broken(self.theory, ()).zero_temperature(n)

    def stability_line(self, params: ExactParams = None, **point: sp.Expr | float) -> sp.Eq:
        """The asymptotic form of the line on which the replicon vanishes: near a point where q = 0, or at `T=0`.

        The distances from the named values count as small, and other parameters stay symbolic.
        """
        h = self.hamiltonian
        if h.q not in self.unknowns:
            raise UnsupportedModel("this Hamiltonian has no random couplings, so its replicon never vanishes.")
        values = named_values([*self.parameters, *self.unknowns], point, params)
        saddle = Saddle(self.unknowns, self.residuals, self.replicon.xreplace(self.responses), h.q, h.q_diag)
        if self.theory.multiplier is not None:  # on the sphere at q = 0, ⟨s²⟩ = 1/λ = 1
            values.setdefault(self.theory.multiplier, sp.S.One)
        if values.get(T) == 0:
            return at_low_temperature(saddle).subs({x: value for x, value in values.items() if x != T})
        return near_a_point(saddle, values)

    @property
    def stability(self) -> list[Row]:
        return [(REPLICON, self.replicon)]
