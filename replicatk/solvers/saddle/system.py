"""The equations of an ansatz, as Newton's method, the search for roots and the continuation of branches need them."""

import functools
from collections.abc import Mapping, Sequence
from typing import TypeVar

import numpy as np
import sympy as sp

from replicatk.codegen.statics.functions import CompiledEquations, RowFunction
from replicatk.codegen.statics.translation import Translation
from replicatk.errors import InvalidInput
from replicatk.numerics.equations import Points
from replicatk.numerics.formulas.graph import (
    INFINITE,
    NOT_A_NUMBER,
    Formula,
    argument,
    maximum,
    minimum,
    sqrt,
    where,
)
from replicatk.replica.broken.ansatz import Broken
from replicatk.replica.laplace.limit import Laplace
from replicatk.replica.symmetric.ansatz import ReplicaSymmetric
from replicatk.semantics.channels import Key
from replicatk.semantics.parameters import Values
from replicatk.solvers.saddle.coordinates import Columns
from replicatk.solvers.saddle.tree_code import code_for

# A mode that is no further below zero than this counts as marginal.
MARGINAL = 1e-9
# In the solvers' unit of energy. Below it q loses too many digits of q_diag − q, and χ takes its place.
ALL_BUT_COLD = 1e-4
_COLDEST_ROUGH = 3e-3
# The share of |f| + T by which f may leave its tangent in a step along a branch.
_BEND_OF_F = 0.03
# At T = 0 the replicon can be −∞, which no bracket could work with.
LOWEST_REPLICON = -1e9
# What a quadrature leaves of the residual of q, in units of s²; and the share of q_diag − q that a true root stays
# below.
_ROUNDING_OF_Q, _SHARE_OF_GAP = 4e-15, 1e-4


TreeAnsatz = ReplicaSymmetric | Broken
Value = TypeVar("Value")


class Saddles(Points):
    """Points of a system. The margin is that of Laplace's limit, and infinite elsewhere."""

    FURTHER = 3

    @property
    def f(self) -> np.ndarray:
        return self.further[:, 0]

    @property
    def replicon(self) -> np.ndarray:
        return self.further[:, 1]

    @property
    def margin(self) -> np.ndarray:
        return self.further[:, 2]

    @property
    def longitudinal(self) -> np.ndarray:
        """The margin counts as one more mode, so that a branch is seen to end where that vanishes."""
        return np.fmin(self.lowest_mode, self.margin)

    @property
    def is_stable(self) -> np.ndarray:
        """Within the ansatz."""
        return self.longitudinal >= -MARGINAL


def positive_first(x: np.ndarray) -> list[np.ndarray]:
    """Keys for `np.lexsort` by which, of some rows that a symmetry relates, that with positive overlaps comes first."""
    return list(-np.round(x, 6).T[::-1])


def named(symbols: Sequence[sp.Symbol], p: np.ndarray) -> dict[str, float]:
    return {symbol.name: value for symbol, value in zip(symbols, p.tolist(), strict=True)}


def described(values: Mapping[str, float] | Values) -> str:
    return ", ".join(f"{name} = {value:.8g}" for name, value in values.items())


def at_low_temperature(temperature: float) -> str:
    """For a message that says what was not found."""
    return (
        " At so low a T, rounding can be the cause. Use a higher T, or `T=0`." if 0 < temperature < ALL_BUT_COLD else ""
    )


class SaddleSystem:
    """A subclass gives the `unknowns` with their `columns`, the `equations`, and the innermost `observables`."""

    unknowns: list[sp.Symbol]
    columns: Columns
    equations: CompiledEquations[Saddles]
    observables: dict[Key, Formula]

    def __init__(self, ansatz: TreeAnsatz | Laplace) -> None:
        self.ansatz, self.parameters = ansatz, ansatz.parameters
        self._square = RowFunction.of(self.parameters, [ansatz.hamiltonian.sites.largest_square])

    def row(self, values: Values) -> np.ndarray:
        return np.array([values[symbol] for symbol in self.parameters])

    def described(self, p: np.ndarray) -> str:
        return described(named(self.parameters, p))

    def largest_square(self, p: np.ndarray) -> np.ndarray:
        """A column, for rows of parameters."""
        return self._square(p)

    def points(self, x: np.ndarray, p: np.ndarray, clipped: bool = False) -> Saddles:
        return self.equations.points(x, p, clipped)

    def roots(
        self,
        x: np.ndarray,
        p: np.ndarray,
        seeks_stable: np.ndarray | bool = True,
        groups: np.ndarray | None = None,
        held: Sequence[int] = (),
    ) -> tuple[Saddles, np.ndarray]:
        """The roots that the starts lead to, and the row of the start of each. See `CompiledEquations.roots`."""
        if groups is None:
            return self.equations.roots(x, p, seeks_stable, held=held)
        # Roots can be about T apart.
        distance = 0.005 * np.where(p[:, 0] > 0, np.minimum(p[:, 0], 1), 0.1)
        # Most starts end at the same few roots. At low T the Jacobian cancels too much for a rough quadrature.
        is_rough = self.equations.has_jacobian & (p[:, 0] > _COLDEST_ROUGH)
        rough_until = np.where(is_rough, 0.2 * distance, np.inf)
        return self.equations.roots(x, p, seeks_stable, groups, distance * seeks_stable, held, rough_until=rough_until)

    def admits(self, roots: Saddles) -> np.ndarray:
        """Which roots are solutions. A branch can go on beyond its end, so that the end is a crossing."""
        return roots.is_valid & (roots.margin >= -MARGINAL)

    def resolves(self, roots: Saddles) -> np.ndarray:
        """Which of the points that a search has ended at are roots to the digits that matter."""
        return roots.is_valid

    def is_stable(self, points: Saddles) -> np.ndarray:
        return points.is_stable

    def watched(self, points: Saddles) -> np.ndarray:
        """f is concave in a coupling, so whatever the spins do within a step shows as a bend in it."""
        return np.column_stack([points.f, points.replicon, points.longitudinal])

    def tolerated_bend(self, start: Saddles, end: Saddles) -> np.ndarray:
        return _BEND_OF_F * ((np.abs(start.f) + np.abs(end.f)) / 2 + start.p[:, 0]) + 1e-300

    @functools.cached_property
    def _observed(self) -> RowFunction:
        return RowFunction(list(map(argument, [*self.unknowns, *self.parameters])), list(self.observables.values()))

    def observe(self, points: Saddles) -> dict[Key, np.ndarray]:
        return dict(zip(self.observables, self._observed(points.arguments).T, strict=True))

    def innermost_for(self, shares: np.ndarray, q_diag: np.ndarray, p: np.ndarray) -> np.ndarray:
        """That unknown for q = share · q_diag, with a row for each p. A share −c < 0 stands for q = q_diag − cT."""
        below = np.maximum(1 + shares * p[:, :1] / self.largest_square(p), 0.5 + shares / 10)
        return q_diag * np.where(shares >= 0, shares, below)

    def unsigned(self, points: Saddles) -> np.ndarray:
        """x in natural units, without the signs and the order of the overlaps, in which equivalent solutions differ."""
        averages, square = self.columns.averages, self.largest_square(points.p)
        x = np.abs(points.x) / square
        x[:, averages] = np.sort(x[:, averages] * np.sqrt(square), axis=1)
        return x


class TreeSystem(SaddleSystem):
    """Parisi's ansatz with a given number of steps. With none it is replica symmetry."""

    ansatz: TreeAnsatz

    def __init__(self, ansatz: TreeAnsatz, is_cold: bool, uses_chi: bool = True) -> None:
        """Only replica symmetry at T > 0 can do without χ."""
        super().__init__(ansatz)
        self.code = code_for(ansatz.theory, is_cold, ansatz.breaks, uses_chi)
        self.unknowns, self.columns = self.code.coordinates.names, self.code.columns

    @functools.cached_property
    def equations(self) -> CompiledEquations[Saddles]:  # type: ignore[override]
        z, saddle = self.code.coordinates, self.code.equations
        values = [*saddle.residuals, saddle.f, maximum(saddle.replicons[-1], LOWEST_REPLICON), INFINITE]
        if saddle.is_differentiable:
            values += [entry for row in saddle.jacobian for entry in row]
        # Tables are noisier than quadratures, and the residual of a break magnifies that as the levels close up.
        noise = (1e-12, 1e-4) if z.steps else (1e-14, 1e-7) if z.uses_chi else ()
        return CompiledEquations(Saddles, z.unknowns, z.arguments[len(z.unknowns) :], z.bounds, values, *noise)

    @functools.cached_property
    def observables(self) -> dict[Key, Formula]:  # type: ignore[override]
        found = self.code.equations.observables
        return {key: innermost(found, key) for key in self.ansatz.hamiltonian.keys if key[0] in found}

    def levels(self, arguments: np.ndarray) -> tuple[np.ndarray, np.ndarray]:
        """For rows of the unknowns and the parameters: the overlaps; and n/T, the breaks over T, and 1/T."""
        found = self.code.levels(arguments)
        return found[:, : self.ansatz.steps + 1], found[:, self.ansatz.steps + 1 :]

    def fixed_tilts(self, p: np.ndarray) -> np.ndarray:
        """Those of the breaks for one row of parameters, with NaN for the free ones."""
        _, (tilts,) = self.levels(np.concatenate([np.full(len(self.unknowns), np.nan), p])[None])
        ends, tilts = tilts[[0, -1]], tilts[1:-1]
        for end in ends[np.isfinite(ends)]:
            tilts[np.abs(tilts - end) <= 1e-14 * abs(end)] = end
        fixed, side = tilts[[x is not None for x in self.ansatz.breaks]], 1 if p[1] <= 1 else -1
        is_inside = np.isfinite(fixed) & (fixed >= ends.min()) & (fixed <= ends.max())
        if not (is_inside.all() and (side * np.diff(fixed) > 0).all()):
            cold = "" if p[0] else " At T = 0 a break is 0, or a multiple of `rk.T`."
            raise InvalidInput(
                f"the breaks {list(self.ansatz.breaks)} must run from n to 1 in order, but do not at "
                f"{self.described(p)}.{cold}"
            )
        return tilts

    def admits(self, roots: Saddles) -> np.ndarray:
        """Those whose overlaps and breaks are in order and have not merged, and whose χ has not run off to infinity."""
        if not self.code.coordinates.uses_chi:
            return self.resolves(roots) if self._can_jam else roots.is_valid
        (overlaps, tilts), chi = self.levels(roots.arguments), roots.x[:, self.columns.innermost[0]]
        is_free = np.array([*self.code.coordinates.is_free, False])
        with np.errstate(invalid="ignore"):
            least = 1e-4 * np.minimum(np.abs(tilts[:, 1:]), np.abs(tilts[:, :-1]))
            are_apart = (np.diff(tilts) > least)[:, is_free[1:] | is_free[:-1]].all(axis=1)
        are_apart &= (np.diff(overlaps) > 1e-7).all(axis=1)
        if self.ansatz.steps:  # as all levels close up, the modes within the ansatz sink into the rounding
            are_apart &= np.ptp(overlaps, axis=1) >= 5e-3 * roots.p[:, 0] * chi
        units = self.code.units(roots.p)
        return roots.is_valid & are_apart & ((chi < 1e7 * units.square / units.energy) | (roots.p[:, 0] > 0))

    @property
    def _can_jam(self) -> bool:
        """On the sphere a branch ends where q reaches q_diag. Listed spins can freeze beyond the digits of q."""
        return self.ansatz.hamiltonian.sites.is_spherical and self.code.tree.divides_by_chi

    def resolves(self, roots: Saddles) -> np.ndarray:
        """Near q = q_diag the residual of q can be small only because q_diag − q is, and that makes no root."""
        if self.code.coordinates.uses_chi or not self.columns.innermost:
            return roots.is_valid
        (q,) = self.columns.innermost
        square, misfit = roots.scales[:, q], np.abs(roots.residual[:, q])
        rounding = _ROUNDING_OF_Q * square
        is_root = (misfit <= rounding) & (not self._can_jam)
        if not is_root.all():
            is_root |= np.maximum(misfit, rounding) <= _SHARE_OF_GAP * self.code.gap(roots.arguments)[:, 0]
        return roots.is_valid & is_root

    def innermost_for(self, shares: np.ndarray, q_diag: np.ndarray, p: np.ndarray) -> np.ndarray:
        if not self.code.coordinates.uses_chi:
            return super().innermost_for(shares, q_diag, p)
        chi = q_diag * np.where(shares >= 0, 2.2 * (1 - shares), -shares) / (2 * np.c_[self.code.units(p).energy])
        if not self.code.tree.is_cold:  # q can be 0 at any T > 0, however low
            chi = np.where(shares == 0, q_diag / p[:, :1], chi)
        return chi if self.code.tree.has_noise else 0 * chi


class LaplaceSystem(SaddleSystem):
    """The limit T = 0 at n ≠ 0. It has no overlap among its unknowns."""

    ansatz: Laplace

    def __init__(self, ansatz: Laplace) -> None:
        super().__init__(ansatz)
        h, self.unknowns = ansatz.hamiltonian, list(ansatz.unknowns)
        q_diag = [k for k, x in enumerate(self.unknowns) if x == h.q_diag]
        self.columns = Columns([k for k in range(len(self.unknowns)) if k not in q_diag], q_diag, [], [], [])
        formula = Translation({x: argument(x) for x in (*self.unknowns, *self.parameters)})
        unknowns, square = formula.each(self.unknowns), formula(h.sites.largest_square)
        allowed = [minimum(maximum(x, 0), square) if k in q_diag else x for k, x in enumerate(unknowns)]
        sizes = [square if k in q_diag else maximum(abs(x), sqrt(square)) for k, x in enumerate(unknowns)]
        # Each potential must have a peak.
        has_peaks = minimum(1, *formula.each(ansatz.curvatures)) > 0
        values = [formula(x - value) for x, value in ansatz.equations.items()]
        values += [where(has_peaks, formula(ansatz.free_energy), NOT_A_NUMBER), formula(1)]
        values.append(formula(ansatz.margin if ansatz.theory.patterns else 1))
        bounds = [*allowed, *sizes, *(1e-6 * size for size in sizes)]
        self.equations = CompiledEquations(Saddles, unknowns, formula.each(self.parameters), bounds, values)
        self.observables = {
            (name, position): formula(member)
            for name, value in ansatz.observables.items()
            for position, member in (enumerate(value) if isinstance(value, tuple) else [(None, value)])
        }


def innermost(quantities: Mapping[str, Value | list[Value]], key: Key) -> Value:
    """One member of a family, or the innermost value of what has one for each level."""
    name, position = key
    value = quantities[name]
    return value[-1 if position is None else position] if isinstance(value, list) else value
