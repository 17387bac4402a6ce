"""f, the residuals and the observables of Parisi's ansatz with any number of steps, for a batch of points.

A point is a row: the site averages, q_diag if that is free, χ, the k outer overlaps, and the k tilts y = x/T.
"""

import functools
from collections.abc import Callable
from typing import NamedTuple

import numpy as np
import sympy as sp

from replicatk.codegen.integrands import Integrands
from replicatk.language.measures import derivative
from replicatk.language.monomials import monomials
from replicatk.replica.theory import Theory
from replicatk.replica.tree import Tree
from replicatk.solvers.parisi.cascade import Levels
from replicatk.solvers.parisi.traces import STANDARD, Precision, Trace
from replicatk.solvers.saddle.system import evaluated


class Evaluation(NamedTuple):
    """A row for each point. NaN outside the domain of f."""

    f: np.ndarray
    # Each unknown less its average. For a tilt, −∂f/∂y on the same scale.
    residual: np.ndarray
    # For each level: ∂f/∂y, and the replicon.
    by_tilt: np.ndarray
    replicons: np.ndarray
    # For each unknown site average, its response to its source within the outermost block. Only at T > 0.
    responses: np.ndarray
    # The size of the terms of f, which sets its rounding.
    magnitude: np.ndarray
    observables: dict[str, np.ndarray]


class Landscape:
    def __init__(self, theory: Theory, is_cold: bool) -> None:
        self.tree = tree = Tree(theory, is_cold)
        self.theory, self.is_cold, h = theory, is_cold, theory.hamiltonian
        self.parameters = parameters = theory.parameters()
        used = set().union(*(value.free_symbols for value in [*tree.sources.values(), tree.chi_hat_value]))
        self.averages = [average.symbol for average in h.averages if average.symbol in used]
        self.leading = [*self.averages, *[h.q_diag] * h.q_diag.is_Symbol, tree.chi]
        self.chi = len(self.leading) - 1
        self.has_noise = tree.q_hat_value != 0
        # ψ′ of a pattern is a difference over χ, unless it is in closed form.
        self.divides_by_chi = not all(family.replica.is_quadratic for family in tree.families)
        # Whether χ can be 0 at T > 0, to rounding.
        self.allows_freezing = bool(h.spins.values) and not self.divides_by_chi

        self._patterns = [
            Trace(
                x.replica,
                [x.replica.field + tree.chi * derivative(x.replica.psi, x.replica.field), x.thermal or 0],
                *([tree.chi, *parameters], is_cold, x.stiffness),
            )
            for x in tree.families
        ]
        own = [c.hat for c in theory.sources.values() if c.order in self.averages]
        functions = [derivative(tree.site.psi, hat) for hat in tree.sources]
        functions += [0 if is_cold else derivative(derivative(tree.site.psi, hat), hat) for hat in own]
        bend = monomials(tree.site.psi, [tree.site.field]).get(tree.site.field**2, 1) if tree.site.is_quadratic else 1
        self._site = Trace(tree.site, functions, [*tree.sources, tree.chi_hat, *parameters], is_cold, bend)
        self._merged = Integrands(
            [*tree.sources, *parameters],
            [derivative(v, hat) / 2 for v in tree.site.added_variances for hat in tree.sources],
        )
        self._strengths = Integrands(parameters, [sp.Add(*tree.site.added_variances).diff(hat, 2) / 2 for hat in own])
        self._curvature = Integrands(
            [*self.leading, *parameters],
            [derivative(derivative(theory.site_energy, x), y) for x in self.averages for y in self.averages],
        )
        self._algebra, self._constants = self._compiled()

    def _compiled(self) -> tuple[Integrands, Integrands]:
        """Code for each level's conjugates and terms of f, and for what depends on the parameters alone."""
        tree, theory, h = self.tree, self.theory, self.theory.hamiltonian
        forces = {x.response: sp.Dummy(real=True) for x in tree.families}
        # Site averages that enter linearly cancel against their sources.
        linear = dict.fromkeys((x.symbol for x in h.averages if x.symbol not in self.averages), sp.S.Zero)
        outputs = sp.Tuple(
            *(tree.q_hat, tree.level, tree.own, theory.covariance.diff(h.q, 2), theory.covariance, tree.across),
            *(tree.chi_hat_value if h.q_diag.is_Symbol else 0, theory.site_energy, *tree.sources.values()),
        ).xreplace({tree.q_hat: tree.q_hat_value, **linear})
        outputs = outputs.xreplace({x.response: forces[x.response] / x.gain for x in tree.families})
        arguments = [h.q, *forces.values(), *(x.curvature for x in tree.families), *self.leading, *self.parameters]
        square = sp.Max(*(value**2 for value in h.spins.values or [sp.S.One]))
        at = [
            theory.site_energy.xreplace({x.symbol: size for x in h.averages} | dict.fromkeys(self.leading, size))
            for size in (sp.S.One, sp.S.Zero)
        ]
        energies = [at[0] - at[1], sp.sqrt(theory.covariance.diff(h.q).xreplace({h.q: square}))]
        energies += [
            p.potential.subs(p.field, u) - p.potential.subs(p.field, 0) for p in theory.potentials for u in (-1, 1)
        ]
        constants = [square, *(y for x in tree.families for y in (x.load, x.variance))]
        finite = [x for x in energies if not x.has(sp.nan, sp.zoo, sp.oo, -sp.oo, sp.I)]
        return Integrands(arguments, outputs), Integrands(self.parameters, [*constants, *finite])

    def steps(self, z: np.ndarray) -> int:
        return (z.shape[-1] - len(self.leading)) // 2

    def units(self, p: np.ndarray) -> tuple[np.ndarray, np.ndarray]:
        """The largest s², and a typical energy."""
        return _units(self, p.tobytes())

    def q_diag(self, z: np.ndarray, p: np.ndarray) -> np.ndarray:
        return z[:, self.chi - 1] if self.chi > len(self.averages) else self.units(p)[0]

    def overlaps(self, z: np.ndarray, p: np.ndarray) -> np.ndarray:
        innermost = self.q_diag(z, p) - p[:, 0] * z[:, self.chi]
        innermost = np.where(np.abs(innermost) < 1e-15 * self.units(p)[0], 0, innermost)
        return np.column_stack([z[:, self.chi + 1 :][:, : self.steps(z)], innermost])

    def tilts(self, z: np.ndarray, p: np.ndarray) -> np.ndarray:
        """With n/T before the k free ones, and 1/T after them."""
        with np.errstate(divide="ignore", invalid="ignore"):
            outermost = np.where(p[:, 1] == 0, 0, p[:, 1] / p[:, 0])
            return np.column_stack([outermost, z[:, self.chi + 1 + self.steps(z) :], 1 / p[:, 0]])

    def least_chi(self, p: np.ndarray) -> np.ndarray:
        """Where rounding takes over a pattern's ψ′. f is stationary in χ, and changes by the square of this."""
        square, energy = self.units(p)
        return 1e-8 * self.divides_by_chi * square / energy

    def scales(self, z: np.ndarray, p: np.ndarray) -> np.ndarray:
        """The distance over which the residuals change with each unknown: about that to its neighbours."""
        (square, energy), k, tilts = self.units(p), self.steps(z), self.tilts(z, p)
        gaps, widths = np.abs(np.diff(self.overlaps(z, p))), np.abs(np.diff(tilts))
        with np.errstate(divide="ignore", invalid="ignore"):
            last = gaps[:, -1] if k else square
            is_relative = self.divides_by_chi or not self.theory.hamiltonian.spins.values
            chi = np.fmin(np.abs(z[:, self.chi]) + (1e-8 if is_relative else 0.02) * square / energy, last / p[:, 0])
            q = np.minimum(gaps, np.column_stack([gaps[:, :1], gaps[:, :-1]]))
            y = 1 / (1 / widths[:, 1:] + 1 / widths[:, :-1] + 1 / (np.abs(tilts[:, 1:-1]) + 1 / energy[:, None]))
        averages = np.maximum(np.abs(z[:, : len(self.averages)]), np.sqrt(square)[:, None])
        return np.column_stack([averages, *[last] * (self.chi > len(self.averages)), chi, q, y])

    def energy_curvature(self, z: np.ndarray, p: np.ndarray) -> np.ndarray:
        """In the unknown site averages, at one point."""
        size = len(self.averages)
        return evaluated(self._curvature, np.append(z[: self.chi + 1], p)[None]).reshape(size, size)

    def evaluate(self, z: np.ndarray, p: np.ndarray, precision: Precision = STANDARD) -> Evaluation:
        with np.errstate(all="ignore"):
            return self._evaluated(z, np.ascontiguousarray(np.broadcast_to(p, (len(z), p.shape[-1]))), precision)

    def _evaluated(self, z: np.ndarray, p: np.ndarray, precision: Precision) -> Evaluation:
        q, y, q_diag, chi = self.overlaps(z, p), self.tilts(z, p)[:, :-1], self.q_diag(z, p), z[:, self.chi]
        constants, least = evaluated(self._constants, p), 1e-7 / np.maximum(chi, 1e-300)
        loads = constants[:, 1 : 1 + 2 * len(self._patterns) : 2].T
        patterns = [trace(np.column_stack([chi, p]), y, _changes(q), least, precision) for trace in self._patterns]

        def summed(part: Callable[[Levels], np.ndarray]) -> np.ndarray:
            return sum((load * part(levels).T).T for load, levels in zip(loads, patterns, strict=True))  # type: ignore[return-value]

        given = [q, *(x.squares[:, 1:, 1] for x in patterns), *(x.means[:, 2:3] for x in patterns)]
        algebra = precision.quadrature.call(
            self._algebra.function, *given, *z.T[: self.chi + 1, :, None], *p.T[:, :, None]
        )
        q_hat, level, own, bend, covariance, across, chi_hat, energy, *hats = np.broadcast_arrays(*algebra, q)[:-1]
        sources, variances = np.column_stack([hat[:, 0] for hat in hats]), _changes(q_hat)

        def site_at(rows: np.ndarray, diagonal: np.ndarray) -> Levels:
            arguments = np.column_stack([sources[rows], diagonal, p[rows]])
            return self._site(arguments, y[rows], variances[rows], 0.1 * np.sqrt(np.abs(q_diag[rows])), precision)

        chi_hat = chi_hat[:, -1]
        if self.theory.multiplier is not None:
            pole = np.fmax(_weighted(y, variances), 0) + 1 / np.maximum(chi, 1e-3 / self.units(p)[1])
            chi_hat = -_on_the_sphere(lambda rows, x: _norm(site_at(rows, -x), p[rows, 0]), pole)
        site = site_at(np.arange(len(z)), chi_hat)
        overlaps, response = site.squares[:, 1:, 1], site.means[:, 2]

        inner = [
            own[:, -1],
            -chi_hat * q_diag / 2,
            _weighted(y, _changes(level, False)),
            summed(lambda x: x.means[:, 0]),
        ]
        terms = np.column_stack(np.broadcast_arrays(*inner, site.means[:, 0]))
        f = -terms.sum(axis=1)
        by_tilt = -(_changes(level, False) + summed(lambda x: x.squares[:, 1:, 0]) + site.squares[:, 1:, 0])
        averages = site.means[:, 3 : 3 + len(hats)] + self._through_the_variance(sources, p, y, site)
        if self.is_cold and not self.has_noise and self.theory.multiplier is None:
            response = 0 * chi  # it has no effect, and is infinite at a kink

        columns = [k for k, x in enumerate(self.theory.hamiltonian.averages) if x.symbol in self.averages]
        wanted = [averages[:, columns], *[_norm(site, p[:, 0])] * (self.chi > len(columns))]
        wanted += [np.maximum(response, self.least_chi(p)), overlaps[:, :-1]]
        weight = self.scales(z, p)[:, z.shape[1] - self.steps(z) :] / (variances * _changes(q))[:, 1:]
        residual = z - np.column_stack([*wanted, y[:, 1:] + by_tilt[:, 1:] * np.where(np.isfinite(weight), weight, 0)])
        stiffness = bend + summed(_curvature_squares)
        replicons = 1 - np.where(stiffness == 0, 0, stiffness * _curvature_squares(site))

        growth = (y[:, 1:, None] * np.diff(site.squares[:, 1:], axis=1)).sum(axis=1)
        responses = site.means[:, 3 + len(hats) :] + growth[:, 3:][:, columns]
        responses += evaluated(self._strengths, p) * (site.means[:, 2:3] + growth[:, 1:2])

        observables = self._named(averages) | {"q": q, "q_diag": q_diag, "chi": chi, "beta_x": y[:, 1:]}
        for family, variance, levels in zip(self.tree.families, constants[:, 2::2].T, patterns, strict=False):
            observables[family.name] = variance[:, None] * levels.squares[:, 1:, 3]
        thermal = summed(lambda x: x.means[:, 4])
        if not self.is_cold:
            linear = (sources * np.where(np.isin(range(averages.shape[1]), columns), 0, averages)).sum(axis=1)
            energy = energy[:, 0] - linear + thermal - across[:, -1] - _weighted(y, _changes(covariance))
            observables |= {"energy": energy, "entropy": (energy - f) / p[:, 0]}
        else:
            observables["energy"] = f
            if self.theory.multiplier is None and all(family.thermal is not None for family in self.tree.families):
                observables["entropy"] = thermal - chi**2 * bend[:, -1] / 4 - chi * summed(lambda x: x.means[:, 2]) / 2
        is_valid = np.isfinite(f + residual.sum(axis=1))
        return Evaluation(
            np.where(is_valid, f, np.nan),
            residual,
            by_tilt,
            replicons,
            responses,
            np.abs(terms).sum(axis=1),
            observables,
        )

    def _through_the_variance(self, sources: np.ndarray, p: np.ndarray, y: np.ndarray, site: Levels) -> np.ndarray:
        """The part of the site averages that Gaussian entries give, as the slope of Ψ in the variance of their field."""
        tilted, frozen = np.split(evaluated(self._merged, np.column_stack([sources, p])), 2, axis=1)
        inside = site.means[:, 2] + _weighted(y, _changes(site.squares[:, 1:, 1], False))
        whole = _weighted(y[:, :1], site.squares[:, :1, 1])
        return np.where((tilted == 0) & (frozen == 0), 0, (tilted + frozen) * inside[:, None] - frozen * whole[:, None])

    def _named(self, averages: np.ndarray) -> dict[str, np.ndarray]:
        members = self.theory.hamiltonian.averages
        return {
            x.name: averages[:, k if x.position is None else [j for j, y in enumerate(members) if y.name == x.name]]
            for k, x in enumerate(members)
        }


landscape_for = functools.lru_cache(maxsize=64)(Landscape)


@functools.lru_cache(maxsize=64)
def _units(landscape: Landscape, rows: bytes) -> tuple[np.ndarray, np.ndarray]:
    p = np.frombuffer(rows).reshape(-1, len(landscape.parameters))
    constants = evaluated(landscape._constants, p)
    energies = np.abs(np.nan_to_num(constants[:, 1 + 2 * len(landscape.tree.families) :], posinf=0, neginf=0))
    energy = np.maximum(energies.max(axis=1, initial=0), p[:, 0])
    return constants[:, 0], np.where(energy > 0, energy, 1)


def _changes(values: np.ndarray, are_variances: bool = True) -> np.ndarray:
    changes = np.diff(values, prepend=0)
    return np.where(are_variances & (changes < 0) & (changes > -1e-13 * values), 0, changes)


def _weighted(tilts: np.ndarray, changes: np.ndarray) -> np.ndarray:
    """Σ y Δ. An infinite tilt belongs to an empty level."""
    return np.where(np.isinf(tilts), 0, tilts * changes).sum(axis=1)


def _norm(site: Levels, temperature: np.ndarray) -> np.ndarray:
    """⟨s²⟩."""
    return site.squares[:, -1, 1] + temperature * site.means[:, 2]


def _curvature_squares(levels: Levels) -> np.ndarray:
    squares = levels.squares[:, 1:, 2].copy()
    squares[levels.jumps > 0, -1] = np.inf
    return squares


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
