"""The free energy with matrix overlaps, in variables that stay finite as T → 0.

Each species has the share γ of the sites, and K vectors s. Their overlap q_j at each level, and χ = (q_diag − q)/T at
the innermost one, are K × K matrices. With the tilts y_j = x_j/T, where x_0 = n, and Δ_j for the change at level j,

    −f = across(C)/2 − E + Σ_j y_j Δ_j(C − Σ γ q̂·q)/2 + Σ γ (χ̂·q_diag/2 − q̂·χ/2 − m̂·m + Ψ_site) + Σ α Ψ_pattern.

Ψ_site averages ψ = T ln Tr exp[(h·s − s·χ̂s/2 + m̂·g)/T] over Gaussian fields h with the covariance q̂. Ψ_pattern
averages ψ = T ln E exp(−V(u)/T), where u has the covariance Tχ around a centre ω with the covariance q. The printed
equations and the solver are both put together from these pieces.
"""

import functools
import itertools
from collections.abc import Sequence

import sympy as sp

from replicatk.language.measures import Variable, derivative
from replicatk.language.symbols import N, T, n, parameters_of
from replicatk.language.text import unused_name
from replicatk.semantics.channels import OrderSymbol, SiteAverage, SiteChannel, SiteVector
from replicatk.semantics.couplings import covariance_of
from replicatk.semantics.hamiltonian import Hamiltonian
from replicatk.semantics.names import names_in


def dot(first: sp.MatrixBase, second: sp.MatrixBase) -> sp.Expr:
    """The sum over all entries of their products."""
    return sp.Add(*(a * b for a, b in zip(first, second, strict=True)))


class SpeciesTerms:
    """The symbols of one species, and the exponent of one of its sites."""

    def __init__(self, hamiltonian: Hamiltonian, channel: SiteChannel) -> None:
        self.hamiltonian, self.channel, self.size = hamiltonian, channel, channel.size
        self.q = channel.overlaps
        self.chi, self.q_hat, self.chi_hat = map(self.matrix, ("chi", "q_hat", "chi_hat"))
        taken = names_in(hamiltonian.expr)
        self.fields = [
            Variable(unused_name([f"h{self.suffix(x)}", f"h{self.suffix(x)}'"], taken)) for x in channel.vectors
        ]
        # A row for each teacher, and a column for each vector.
        self.learnt = [[channel.average_of(t.function * x.function) for x in channel.vectors] for t in channel.teachers]
        energy = hamiltonian.site_energy
        on_patterns = {field.vector for patterns in hamiltonian.patterns for field in patterns.fields}
        examples = [x for t, row in zip(channel.teachers, self.learnt, strict=True) for x in row if t in on_patterns]
        # The averages that f depends on, each with its conjugate.
        self.hats = {x: _hat(x.symbol) for x in channel.averages if energy.has(x.symbol) or x in examples}
        # The multiplier of each vector on a sphere.
        spheres = [spin for spin in channel.variables if spin.is_spherical]
        is_alone = sum(spin.is_spherical for species in hamiltonian.species for spin in species.variables) == 1
        self.multipliers = {x: hamiltonian.symbol("lambda" if is_alone else f"lambda_{x.name}") for x in spheres}

    def suffix(self, vector: SiteVector) -> str:
        vectors = self.hamiltonian.vectors
        return f"_{vectors.index(vector)}" if len(vectors) > 1 else ""

    def matrix(self, stem: str) -> sp.ImmutableMatrix:
        """Symbols with the subscripts of q."""
        name = self.hamiltonian.symbol(stem).name
        return self.q.applyfunc(lambda entry: OrderSymbol(name + "".join(entry.name.partition("[")[1:])))

    def source(self, average: SiteAverage) -> sp.Expr:
        """What E adds to the conjugate of an average."""
        return -derivative(self.hamiltonian.site_energy, average.symbol) / self.size

    @property
    def stiffness(self) -> sp.ImmutableMatrix:
        """What E adds to χ̂. One symbol stands for both entries of q_diag that mirror each other."""
        energy, q_diag = self.hamiltonian.site_energy, self.channel.self_overlaps
        slopes = q_diag.applyfunc(lambda x: derivative(energy, x) if x.is_Symbol else 0) / self.size
        return slopes + sp.diag(*slopes.diagonal())

    @functools.cached_property
    def exponent(self) -> sp.Expr:
        """T times the logarithm of a site's weight. A sphere has the measure 1, or (2πe)^(−N/2) of its area."""
        s = sp.Matrix([vector.function for vector in self.channel.vectors])
        sources = sp.Add(*(hat * average.function for average, hat in self.hats.items()))
        spheres = (x * (spin**2 - 1) / 2 + T * (sp.log(2 * sp.pi) + 1) / 2 for spin, x in self.multipliers.items())
        return dot(sp.Matrix(self.fields), s) - dot(self.chi_hat, s * s.T) / 2 + sources - sp.Add(*spheres)


class MatrixTheory:
    def __init__(self, hamiltonian: Hamiltonian) -> None:
        self.hamiltonian = h = hamiltonian
        self.species = [SpeciesTerms(h, channel) for channel in h.species]
        # Between two given replicas the overlaps need not be symmetric, and the replicon feels that.
        pairs = [pair for channel in h.species for pair in itertools.product(channel.vectors, repeat=2)]
        general = {pair: sp.Dummy(real=True) for pair in pairs}
        symmetric = {symbol: h.overlap(*pair) for pair, symbol in general.items()}
        covariance = covariance_of(h.couplings, lambda first, second: general[first, second])
        self.covariance = covariance.xreplace(symmetric)
        self._slopes = {pair: covariance.diff(symbol).xreplace(symmetric) for pair, symbol in general.items()}
        # C″, with a row and a column for each pair of vectors of one species.
        self.bend = sp.hessian(covariance, list(general.values())).xreplace(symmetric)

    def parameters(self, *others: sp.Expr) -> list[sp.Symbol]:
        """T, n, and those of the Hamiltonian and of the other expressions."""
        return [T, n, *sorted(parameters_of(self.hamiltonian.expr, *others) - {N, T, n}, key=str)]

    def species_of(self, vector: SiteVector) -> SpeciesTerms:
        return next(species for species in self.species if species.size * N == vector.size)

    def noise(self, species: SpeciesTerms) -> sp.ImmutableMatrix:
        """What the couplings add to q̂."""
        vectors = species.channel.vectors
        return sp.ImmutableMatrix([[self._slopes[v, w] / species.size for w in vectors] for v in vectors])

    def across(self, polynomial: sp.Expr) -> sp.Expr:
        """(Its value at q_diag, less that at the innermost q)/T, in a form that does not cancel."""
        step = sp.Dummy()
        moved = {q: q + step * chi for x in self.species for q, chi in zip(x.q, x.chi, strict=True)}
        powers = sp.Poly(polynomial.xreplace(moved), step).terms()
        return sp.Add(*(c * T ** (power - 1) for (power,), c in powers if power))

    @functools.cached_property
    def unknown_averages(self) -> Sequence[SiteAverage]:
        """Those with a teacher, and those on which a conjugate depends. The others cancel out of f."""
        conjugates = sp.Tuple(*(x for s in self.species for x in (*map(s.source, s.hats), *s.stiffness)))
        learnt = [average for species in self.species for row in species.learnt for average in row]
        return [x for x in self.hamiltonian.averages if x in learnt or conjugates.has(x.symbol)]

    @property
    def own_terms(self) -> sp.Expr:
        """Those of −f that belong to the innermost level, without the two Ψ. q_diag is q + Tχ."""
        terms = [self.across(self.covariance) / 2, -self.hamiltonian.site_energy]
        for species in self.species:
            sources = sp.Add(*(hat * average.symbol for average, hat in species.hats.items()))
            overlaps = dot(species.chi_hat, species.q + T * species.chi) - dot(species.q_hat, species.chi)
            terms.append(species.size * (overlaps / 2 - sources))
        return sp.Add(*terms)

    @property
    def level_terms(self) -> sp.Expr:
        """Their change at each level enters −f with the tilt of that level."""
        return (self.covariance - sp.Add(*(x.size * dot(x.q_hat, x.q) for x in self.species))) / 2


def _hat(symbol: OrderSymbol) -> OrderSymbol:
    stem, bracket, position = symbol.name.partition("[")
    return OrderSymbol(f"{stem}_hat{bracket}{position}")


matrix_theory = functools.lru_cache(maxsize=64)(MatrixTheory)
