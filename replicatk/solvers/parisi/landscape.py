"""f, the residuals and the observables of Parisi's ansatz with any number of steps, for a batch of points."""

import functools
from collections.abc import Callable
from typing import Any, NamedTuple, TypeVar

import numpy as np
import sympy as sp

from replicatk.codegen.statics.integrands import Integrands
from replicatk.language.measures import derivative
from replicatk.language.monomials import monomials
from replicatk.replica.broken.tree import Family, Tree
from replicatk.replica.theory import Theory
from replicatk.solvers.parisi.cascade import Levels
from replicatk.solvers.parisi.coordinates import Coordinates
from replicatk.solvers.parisi.traces import STANDARD, Precision, Trace
from replicatk.solvers.saddle.system import evaluated

Result = TypeVar("Result")


class _Algebra(NamedTuple):
    """The pieces of the `Tree` at each level, with the axes (row, level). Some hold only for the innermost."""

    q_hat: Any
    level: Any
    own: Any
    covariance: Any
    # C″(q).
    bend: Any
    across: Any
    chi_hat: Any
    # Without the site averages that enter linearly. Those cancel against their sources in f.
    energy: Any


class Landscape(Coordinates):
    """The code for the pieces of a `Tree`."""

    def __init__(self, theory: Theory, is_cold: bool) -> None:
        super().__init__(tree := Tree(theory, is_cold))
        self.is_cold, site, given = is_cold, tree.site, [*self.leading, *self.parameters]
        # The places of the unknown averages among all of them.
        self.unknown = [k for k, x in enumerate(theory.hamiltonian.averages) if x.symbol in self.averages]
        hats = [list(tree.sources)[k] for k in self.unknown]
        # A site gives each average, and then the thermal response of each unknown one.
        functions = [derivative(site.psi, hat) for hat in tree.sources]
        functions += [0 if is_cold else derivative(derivative(site.psi, hat), hat) for hat in hats]
        stiffness = monomials(site.psi, [site.field])[site.field**2] if site.is_quadratic else 1
        self.site = Trace(site, functions, [*tree.sources, tree.chi_hat, *self.parameters], is_cold, stiffness)
        self.patterns = [self._pattern(family) for family in tree.families]
        self.loads = Integrands(self.parameters, [family.load for family in tree.families])
        self.variances = Integrands(self.parameters, [family.variance for family in tree.families])
        # How the variances of the Gaussian entries that act as fields, tilted and frozen, change with the sources.
        slopes = [derivative(variance, hat) / 2 for variance in site.added_variances for hat in tree.sources]
        self.slopes = Integrands([*tree.sources, *self.parameters], slopes)
        self.strengths = Integrands(self.parameters, [sp.Add(*site.added_variances).diff(hat, 2) / 2 for hat in hats])
        energy = theory.site_energy
        self.hessian = Integrands(
            given, [derivative(derivative(energy, x), y) for x in self.averages for y in self.averages]
        )
        self.algebra = self._algebra(given)

    def _pattern(self, family: Family) -> Trace:
        """It gives the thermal mean of u, and `family.thermal`."""
        replica, chi = family.replica, self.tree.chi
        functions = [replica.field + chi * derivative(replica.psi, replica.field), family.thermal or 0]
        return Trace(replica, functions, [chi, *self.parameters], self.is_cold, family.stiffness)

    def _algebra(self, given: list[sp.Symbol]) -> Integrands:
        tree, theory, h = self.tree, self.theory, self.theory.hamiltonian
        pieces = _Algebra(
            q_hat=tree.q_hat,
            level=tree.level,
            own=tree.own,
            covariance=theory.covariance,
            bend=theory.covariance.diff(h.q, 2),
            across=tree.across,
            chi_hat=tree.chi_hat_value if h.q_diag.is_Symbol else 0,
            energy=theory.site_energy,
        )
        linear = dict.fromkeys((x.symbol for x in h.averages if x.symbol not in self.averages), sp.S.Zero)
        outputs = sp.Tuple(*pieces, *tree.sources.values()).xreplace({tree.q_hat: tree.q_hat_value, **linear})
        forces = {x.response: sp.Dummy(real=True) for x in tree.families}
        outputs = outputs.xreplace({x.response: forces[x.response] / x.gain for x in tree.families})
        return Integrands([h.q, *forces.values(), *(x.curvature for x in tree.families), *given], outputs)

    def evaluate(self, z: np.ndarray, p: np.ndarray, precision: Precision = STANDARD) -> "Evaluation":
        return Evaluation(self, z, np.broadcast_to(p, (len(z), p.shape[-1])), precision)


landscape_for = functools.lru_cache(maxsize=64)(Landscape)


def _lazy(method: Callable[[Any], Result]) -> "functools.cached_property[Result]":
    return functools.cached_property(np.errstate(all="ignore")(method))


class Evaluation:
    """A row for each point, with NaN outside the domain of f. The patterns give the conjugates, and those the site."""

    @np.errstate(all="ignore")
    def __init__(self, landscape: Landscape, z: np.ndarray, p: np.ndarray, precision: Precision) -> None:
        self.landscape, self.z, self.p, self.precision = landscape, z, p, precision
        self.q, self.y, self.q_diag = landscape.overlaps(z, p), landscape.tilts(z, p)[:, :-1], landscape.q_diag(z, p)
        self.chi, self.loads = z[:, landscape.chi], evaluated(landscape.loads, p).T
        arguments, least_slope = np.column_stack([self.chi, p]), 1e-7 / np.maximum(self.chi, 1e-300)
        self.patterns = [x(arguments, self.y, _variances(self.q), least_slope, precision) for x in landscape.patterns]

        given = [self.q, *(x.overlaps for x in self.patterns), *(x.curvature[:, None] for x in self.patterns)]
        leading = np.column_stack([z[:, : landscape.chi + 1], p]).T[:, :, None]
        outputs = np.broadcast_arrays(*precision.quadrature.call(landscape.algebra.function, *given, *leading), self.q)
        self.algebra = _Algebra(*outputs[: len(_Algebra._fields)])
        self.sources = np.column_stack([x[:, 0] for x in outputs[len(_Algebra._fields) : -1]])
        self.variances, self.chi_hat = _variances(self.algebra.q_hat), self.algebra.chi_hat[:, -1]
        if landscape.theory.multiplier is not None:
            chi = np.maximum(self.chi, 1e-3 / landscape.units(p).energy)
            guess = np.fmax(_weighted(self.y, self.variances), 0) + 1 / chi
            self.chi_hat = -_on_the_sphere(lambda rows, x: self._norm(self._site(rows, -x), rows), guess)
        self.site = self._site(np.arange(len(z)), self.chi_hat)

    def _site(self, rows: np.ndarray, chi_hat: np.ndarray) -> Levels:
        arguments, size = np.column_stack([self.sources[rows], chi_hat, self.p[rows]]), np.abs(self.q_diag[rows]) ** 0.5
        return self.landscape.site(arguments, self.y[rows], self.variances[rows], size / 10, self.precision)

    def _norm(self, site: Levels, rows: Any = slice(None)) -> np.ndarray:
        """⟨s²⟩."""
        return site.overlaps[:, -1] + self.p[rows, 0] * site.curvature

    def _over_patterns(self, part: Callable[[Levels], np.ndarray]) -> Any:
        return sum((load * part(levels).T).T for load, levels in zip(self.loads, self.patterns, strict=True))

    @_lazy
    def _terms(self) -> np.ndarray:
        """Those of −f."""
        algebraic = (
            self.algebra.own[:, -1],
            -self.chi_hat * self.q_diag / 2,
            _weighted(self.y, _changes(self.algebra.level)),
        )
        return np.column_stack(np.broadcast_arrays(*algebraic, self._over_patterns(lambda x: x.value), self.site.value))

    @_lazy
    def f(self) -> np.ndarray:
        total = self._terms.sum(axis=1)
        return np.where(np.isfinite(total + self.residual.sum(axis=1)), -total, np.nan)

    @property
    def magnitude(self) -> np.ndarray:
        """The size of the terms of f, which sets its rounding."""
        return np.abs(self._terms).sum(axis=1)

    @_lazy
    def by_tilt(self) -> np.ndarray:
        """∂f/∂y at each level."""
        return -(_changes(self.algebra.level) + self._over_patterns(lambda x: x.by_tilt) + self.site.by_tilt)

    @_lazy
    def averages(self) -> np.ndarray:
        """All site averages. A Gaussian entry adds the slope of Ψ in the variance of its field."""
        site = self.site
        tilted, frozen = np.split(evaluated(self.landscape.slopes, np.column_stack([self.sources, self.p])), 2, axis=1)
        inside = (site.curvature + _weighted(self.y, _changes(site.overlaps)))[:, None]
        whole = _weighted(self.y[:, :1], site.squares[:, :1, 1])[:, None]
        added = np.where((tilted == 0) & (frozen == 0), 0, (tilted + frozen) * inside - frozen * whole)
        return site.functions[:, : self.sources.shape[1]] + added

    @_lazy
    def residual(self) -> np.ndarray:
        """Each unknown less its average. For a tilt it is −∂f/∂y, over the weight that f gives to its neighbours."""
        landscape, site, steps = self.landscape, self.site, self.landscape.steps(self.z)
        # Without noise χ has no effect, and at T = 0 it is infinite at a kink.
        is_idle = landscape.is_cold and not landscape.has_noise and landscape.theory.multiplier is None
        chi = 0 * self.chi if is_idle else np.maximum(site.curvature, landscape.least_chi(self.p))
        diagonal = [self._norm(site)] * (landscape.chi - len(landscape.averages))
        scales = landscape.scales(self.z, self.p)[:, self.z.shape[1] - steps :]
        gain = np.nan_to_num(scales / (self.variances * _variances(self.q))[:, 1:], posinf=0)
        tilts = self.y[:, 1:] + gain * self.by_tilt[:, 1:]
        return self.z - np.column_stack(
            [self.averages[:, landscape.unknown], *diagonal, chi, site.overlaps[:, :-1], tilts]
        )

    @_lazy
    def replicons(self) -> np.ndarray:
        """For each level, the mode that would split it."""
        stiffness = self.algebra.bend + self._over_patterns(lambda x: x.curvature_squares)
        return 1 - np.where(stiffness == 0, 0, stiffness * self.site.curvature_squares)

    @_lazy
    def anomalous(self) -> np.ndarray:
        """1 + E″ × (the response of each unknown average within one outermost block), as a matrix. Only at T > 0."""
        landscape, site, size = self.landscape, self.site, len(self.landscape.averages)
        growth = (self.y[:, 1:, None] * np.diff(site.squares[:, 1:], axis=1)).sum(axis=1)
        responses = site.functions[:, self.sources.shape[1] :] + growth[:, 3:][:, landscape.unknown]
        responses += evaluated(landscape.strengths, self.p) * (site.curvature + growth[:, 1])[:, None]
        hessian = evaluated(landscape.hessian, np.column_stack([self.z[:, : landscape.chi + 1], self.p]))
        return np.eye(size) + hessian.reshape(len(self.z), size, size) * responses[:, None]

    @_lazy
    def observables(self) -> dict[str, np.ndarray]:
        found = {"q": self.q, "q_diag": self.q_diag, "chi": self.chi, "beta_x": self.y[:, 1:]}
        members, variances = self.landscape.theory.hamiltonian.averages, evaluated(self.landscape.variances, self.p)
        for k, member in enumerate(members):
            places = [j for j, other in enumerate(members) if other.name == member.name]
            found[member.name] = self.averages[:, k if member.position is None else places]
        for family, variance, levels in zip(self.landscape.tree.families, variances.T, self.patterns, strict=True):
            found[family.name] = variance[:, None] * levels.squares[:, 1:, 3]
        return found | self._thermal()

    def _thermal(self) -> dict[str, np.ndarray]:
        """The energy, from the slope of f in the explicit β. At T = 0 the entropy is its slope in the explicit T."""
        landscape, algebra, patterns = self.landscape, self.algebra, self._over_patterns(lambda x: x.functions[:, 1])
        if not landscape.is_cold:
            linear = np.delete(self.sources * self.averages, landscape.unknown, axis=1).sum(axis=1)
            couplings = algebra.across[:, -1] + _weighted(self.y, _changes(algebra.covariance))
            energy = algebra.energy[:, 0] - linear + patterns - couplings
            return {"energy": energy, "entropy": (energy - self.f) / self.p[:, 0]}
        if landscape.theory.multiplier is not None or any(x.thermal is None for x in landscape.tree.families):
            return {"energy": self.f}
        stiffness = self.chi * algebra.bend[:, -1] / 2 + self._over_patterns(lambda x: x.curvature)
        return {"energy": self.f, "entropy": patterns - self.chi * stiffness / 2}


def _changes(values: np.ndarray) -> np.ndarray:
    return np.diff(values, prepend=0)


def _variances(values: np.ndarray) -> np.ndarray:
    """The changes, where none is negative by rounding alone."""
    changes = _changes(values)
    return np.where((changes < 0) & (changes > -1e-13 * values), 0, changes)


def _weighted(tilts: np.ndarray, changes: np.ndarray) -> np.ndarray:
    """Σ y Δ. An infinite tilt belongs to an empty level."""
    return np.where(np.isinf(tilts), 0, tilts * changes).sum(axis=1)


def _on_the_sphere(norm: Callable[[np.ndarray, np.ndarray], np.ndarray], guess: np.ndarray) -> np.ndarray:
    """The λ at which ⟨s²⟩ = 1, by secants on 1/⟨s²⟩. That rises with λ, from a pole below which it has no value."""
    value, size, rows = guess.copy(), np.abs(guess), np.flatnonzero(np.isfinite(guess))
    low, high, last = np.full(len(guess), -np.inf), np.full(len(guess), np.inf), np.full((2, len(guess)), np.nan)
    for iteration in range(80):
        if not len(rows):
            return value
        now = value[rows]
        excess = 1 / norm(rows, now) - 1
        low[rows], high[rows] = np.where(excess > 0, low[rows], now), np.where(excess > 0, now, high[rows])
        secant = now - excess * (now - last[0, rows]) / (excess - last[1, rows])
        outwards = now + np.where(excess > 0, -0.05, 0.05) * size[rows] * 3.0**iteration
        middle = np.where(np.isfinite(low + high)[rows], (low + high)[rows] / 2, outwards)
        is_inside, is_root = (secant >= low[rows]) & (secant <= high[rows]), np.abs(excess) < 1e-15
        value[rows] = np.where(is_root, now, np.where(is_inside, secant, middle))
        last[:, rows] = np.where(np.isfinite(excess), [now, excess], last[:, rows])
        is_settled = is_root | (np.abs(value[rows] - now) < np.where(is_inside, 1e-12, 1e-15) * np.abs(now))
        value[rows[(is_settled & ~(np.abs(excess) < 1e-6)) | (np.abs(now) > 1e12 * size[rows])]] = np.nan
        rows = rows[~is_settled & np.isfinite(value[rows])]
    value[rows] = np.nan
    return value
