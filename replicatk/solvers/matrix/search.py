"""Finding the roots with matrix overlaps: a few steps of state evolution from each start, and then Newton's method."""

import contextlib
import functools
import itertools
import warnings
from collections.abc import Callable, Sequence
from typing import Literal, TypeAlias

import numpy as np
from scipy.interpolate import CubicSpline
from scipy.optimize import brentq
from scipy.stats import qmc

from replicatk.codegen.statics.functions import RowFunction
from replicatk.errors import NoSolution, SearchWarning
from replicatk.language.measures import derivative
from replicatk.numerics.equations import concatenated, largest
from replicatk.numerics.formulas.graph import Formula, sqrt
from replicatk.semantics.channels import OrderSymbol
from replicatk.solvers.matrix.coordinates import LOWEST_FLOOR
from replicatk.solvers.matrix.system import MatrixSystem
from replicatk.solvers.matrix.wells import EnergyWells, Norm
from replicatk.solvers.saddle.system import Saddles
from replicatk.solvers.saddle.target import Target

Start: TypeAlias = Literal["uninformed", "informed"]
STARTS = ("uninformed", "informed")
# For some rows of parameters: roots, and the row of each.
Method: TypeAlias = Callable[[np.ndarray], tuple[Saddles, np.ndarray]]

# The share of a step of state evolution that is taken. A whole one can oscillate.
_DAMPING = 0.7
# State evolution hands over to Newton's method once no unknown changes by more than this share, or after these steps.
_SLOW, _MOST_STEPS = 0.05, 30
# Newton's method gives up where a variance falls by decades, and is then given a few more turns.
_ROUNDS, _NEWTON_STEPS = 4, 20
# The factors by which a held spread moves. They span the decades between 1 and the floor.
_MOVES = (4, 4, 10, 30, 100, 100, 1000, 1000, 1000)
# Of the points on a curve, one in so many is solved from scratch.
_ANCHOR_SPACING = 5
# In natural units, the overlap from which an uninformed student starts.
_INFINITESIMAL = 1e-7
# The susceptibilities that are tried in turn, until the equations have a value.
_SUSCEPTIBILITIES = (1.0, 1e-2, 1e2, 1e-4, 1e4, 1e-7, 1e7)
# The starts for each average in which E is not linear, and the most such averages whose wells they can be sure to meet.
_STARTS_PER_AVERAGE, _MOST_AVERAGES = 16, 3
# In natural units, roots that count as one.
_SAME = 1e-6


def evolved(system: MatrixSystem, x: np.ndarray, p: np.ndarray, steps: int, held: Sequence[int] = ()) -> np.ndarray:
    """Damped state evolution. A step that leaves the domain of the equations is halved."""
    x, before, rows = x.copy(), x.copy(), np.arange(len(x))
    for _ in range(steps):
        found = system.residuals(np.hstack([x[rows], p[rows]]))
        residuals, is_valid = found[:, :-1], np.isfinite(found[:, -1])
        residuals[:, held] = 0
        outside, rows, residuals = rows[~is_valid], rows[is_valid], residuals[is_valid]
        x[outside] = (x[outside] + before[outside]) / 2
        before[rows] = x[rows]
        x[rows] -= _DAMPING * residuals
        size = np.abs(before[rows])
        is_moving = (np.abs(residuals) > _SLOW * size + 1e-14 * size.max(axis=1, keepdims=True)).any(axis=1)
        if not len(rows := np.concatenate([rows[is_moving], outside[(x[outside] != before[outside]).any(axis=1)]])):
            break
    return before


def settled(
    system: MatrixSystem,
    x: np.ndarray,
    p: np.ndarray,
    steps: int = _MOST_STEPS,
    seeks_stable: bool = True,
) -> tuple[Saddles, np.ndarray]:
    """The root that each start leads to, and the row of that start."""
    rows, found, origins = np.arange(len(x)), [], []
    for _ in range(_ROUNDS if seeks_stable else 1):
        x = evolved(system, x, p[rows], steps)
        points, has_converged = system.equations.iterated(x, p[rows], seeks_stable, iterations=_NEWTON_STEPS)
        found.append(points.at(has_converged))
        origins.append(rows[has_converged])
        goes_on = ~has_converged & points.is_valid
        if not goes_on.any():
            break
        x, rows, steps = points.x[goes_on], rows[goes_on], _MOST_STEPS
    order = np.argsort(np.concatenate(origins))
    return concatenated(found).at(order), np.concatenate(origins)[order]


class MatrixStarts:
    """Each method gives a start for each row of parameters."""

    def __init__(self, system: MatrixSystem) -> None:
        self.system, z = system, system.coordinates
        self._spread, self._chi = system.diagonal("spread"), system.diagonal("chi")
        # The k-th vector of a species is compared with its k-th teacher, in turn if there are fewer of those.
        overlaps, norms = dict[int, Formula](), []
        for state in z.species:
            for k in range(len(state.lengths)):
                own = k % max(len(state.rho), 1)
                overlaps |= {
                    z.names.index(row[k].symbol): rho[own]
                    for row, rho in zip(state.terms.learnt, state.rho, strict=True)
                }
                norms.append(state.rho[own, own] if len(state.rho) else 1)
        self._learnt = list(overlaps)
        self._teachers = RowFunction(z.arguments[len(z.unknowns) :], [*overlaps.values(), *norms])
        energy = system.hamiltonian.site_energy
        norms_of = (x for x in system.hamiltonian.averages if isinstance(x, Norm) and x.product.left == x.product.right)
        self._norms = [z.names.index(x.symbol) for x in norms_of]
        self.curved = [k for k in system.average_columns if derivative(energy, z.names[k]).has(OrderSymbol)]

    def _valid(self, x: np.ndarray, p: np.ndarray) -> np.ndarray:
        """With another χ wherever the equations have no value."""
        rows = np.arange(len(x))
        for chi in (*_SUSCEPTIBILITIES, 1.0):  # where none helps, a later change of the averages may
            if not len(rows := rows[np.isnan(self.system.residuals(np.hstack([x[rows], p[rows]]))[:, -1])]):
                break
            x[np.ix_(rows, self._chi)] = chi * self._teachers(p[rows])[:, len(self._learnt) :]
        return x

    def partly_informed(self, p: np.ndarray, share: float, noise: float) -> np.ndarray:
        """With this share of its teacher, and this share of the teacher's norm in its spread and in Tχ."""
        overlaps, norms = np.split(self._teachers(p), [len(self._learnt)], axis=1)
        x = np.zeros((len(p), len(self.system.unknowns)))
        x[:, self.system.average_columns] = _INFINITESIMAL
        x[:, self._learnt], x[:, self._spread] = share * overlaps, noise * norms
        x[:, self._norms] = 1
        x[:, self._chi] = noise * norms / np.where(p[:, :1] > 0, p[:, :1], 1)
        return self._valid(x, p)

    def informed(self, p: np.ndarray) -> np.ndarray:
        return self.partly_informed(p, 1, LOWEST_FLOOR)

    def uninformed(self, p: np.ndarray) -> np.ndarray:
        """The spins as their prior alone would have them. At T = 0, or without a prior, they are random."""
        x = self.partly_informed(p, _INFINITESIMAL, 1)
        if self.system.regime.is_cold:
            return x
        bare = x - self.system.bare_residuals(np.hstack([x, p]))
        bare[:, self._spread] = bare[:, self._spread].clip(min=0) + _INFINITESIMAL**2 * x[:, self._spread]
        is_valid = np.isfinite(self.system.residuals(np.hstack([bare, p]))[:, -1])
        bare[:, self.system.average_columns] += x[:, self.system.average_columns]
        return np.where(is_valid[:, None], bare, x)

    def frozen(self, p: np.ndarray) -> np.ndarray:
        """Uninformed, but with q close to q_diag."""
        x = self.uninformed(p)
        inside = 0.9 * x[:, self._chi] * (p[:, :1] > 0)
        x[:, self._chi] -= inside
        x[:, self._spread] += inside * p[:, :1]
        return self._valid(x, p)

    @functools.cached_property
    def _ranges(self) -> RowFunction:
        """The root mean square of the function behind each curved average."""
        names, found = self.system.unknowns, {}
        for k, species in enumerate(self.system.hamiltonian.species):
            for average in (x for x in species.averages if x.symbol in names):
                found[names.index(average.symbol)] = sqrt(self.system.measured.site_mean(k, average.function**2))
        return self.system.function([found[column] for column in self.curved])

    def wide(self, p: np.ndarray) -> list[np.ndarray]:
        """The curved averages take each sign alone, and then values that fill their range evenly."""
        if not (count := len(self.curved)):
            return []
        if count > _MOST_AVERAGES:
            warnings.warn(
                f"the wells of the free energy over {count} site averages are too many to go through, so the search "
                "started from a sample of them and may have missed a lower phase. Pass `near=` for a phase that you "
                "know of.",
                SearchWarning,
                stacklevel=2,
            )
        x = self.uninformed(p)
        ranges = np.nan_to_num(self._ranges(np.hstack([x, p])), nan=1.0)
        evenly = 2 * qmc.Halton(count, scramble=False).random(_STARTS_PER_AVERAGE * min(count, _MOST_AVERAGES) ** 2) - 1
        corners = list(itertools.product((1, -1), repeat=count)) if 1 < count <= _MOST_AVERAGES else [np.ones(count)]
        shares = np.vstack([np.eye(count), -np.eye(count), corners, 3 * np.eye(count), -3 * np.eye(count), evenly[2:]])
        return [self.with_averages(x, p, self.curved, share * ranges) for share in shares]

    @functools.cached_property
    def _wells(self) -> EnergyWells:
        curved = [self.system.unknowns[column] for column in self.curved]
        return EnergyWells(self.system.hamiltonian.site_energy, curved, self.system.parameters)

    def in_wells(self, p: np.ndarray) -> tuple[np.ndarray, np.ndarray]:
        """A start in each well of E, and the row of parameters that it belongs to."""
        if not self.curved:
            return np.zeros((0, len(self.system.unknowns))), np.zeros(0, dtype=int)
        x = self.uninformed(p)
        ranges = np.nan_to_num(self._ranges(np.hstack([x, p])), nan=1.0).clip(min=1e-100)
        # A shift of one range costs about q_diag/χ.
        stiffness = x[:, self._spread[0]] / x[:, self._chi[0]] + p[:, 0]
        wells = [self._wells(p[k], x[k, self.curved], ranges[k], stiffness[k]) for k in range(len(p))]
        rows = np.repeat(np.arange(len(p)), [len(own) for own in wells])
        return self.with_averages(x[rows], p[rows], self.curved, np.vstack(wells)), rows

    def with_averages(self, x: np.ndarray, p: np.ndarray, columns: list[int], values: np.ndarray) -> np.ndarray:
        """The overlaps are given a few steps to follow."""
        x = x.copy()
        x[:, columns] = values
        return evolved(self.system, self._valid(x, p), p, 3, held=columns)

    def near(self, p: np.ndarray, target: Target) -> list[np.ndarray]:
        averages = self.system.setting.theory.unknown_averages
        wanted = np.array([target.of(average.key) for average in averages])
        columns = np.flatnonzero(~np.isnan(wanted)).tolist()
        return [self.with_averages(x, p, columns, wanted[columns]) for x in (self.frozen(p), self.uninformed(p))]

    def everywhere(self, p: np.ndarray) -> list[np.ndarray]:
        found = [self.uninformed(p), self.frozen(p)]
        if self._learnt:
            found += [self.informed(p), *(self.partly_informed(p, share, 0.1) for share in (0.9, -0.9))]
        return found + self.wide(p)


starts_of = functools.lru_cache(maxsize=256)(MatrixStarts)


def reached(system: MatrixSystem, p: np.ndarray, start: Start) -> tuple[Saddles, np.ndarray]:
    """For some rows of parameters, the fixed point that state evolution reaches from a start, and its row."""
    if system.regime.is_convex and not system.regime.is_tilted:
        return _only_root(system, p)
    made = getattr(starts_of(system), start)
    return _first_found(p, [lambda p: settled(system, made(p), p), lambda p: _by_the_spread(system, made(p), p)])


def _only_root(system: MatrixSystem, p: np.ndarray) -> tuple[Saddles, np.ndarray]:
    """A convex energy has one, so any start will do that leads to it."""
    starts = starts_of(system)
    methods: list[Method] = [
        lambda p: settled(system, starts.partly_informed(p, 0.7, 0.3), p, steps=4),
        lambda p: _by_the_spread(system, starts.partly_informed(p, 0.7, 0.3), p),
        lambda p: _first_of_each(*_from_wells(system, p)),
    ]
    return _along_a_curve(system, p, functools.partial(_first_found, methods=methods))


def _from_wells(system: MatrixSystem, p: np.ndarray) -> tuple[Saddles, np.ndarray]:
    """State evolution would leave a steep well, so Newton's method starts at once."""
    x, rows = starts_of(system).in_wells(p)
    roots, origins = system.equations.roots(x, p[rows])
    return roots, rows[origins]


def _first_of_each(roots: Saddles, rows: np.ndarray) -> tuple[Saddles, np.ndarray]:
    rows, firsts = np.unique(rows, return_index=True)
    return roots.at(firsts), rows


def _along_a_curve(system: MatrixSystem, p: np.ndarray, method: Method) -> tuple[Saddles, np.ndarray]:
    """Where one parameter takes many values, a few are solved and the others start from a spline through those."""
    varied = np.flatnonzero(np.ptp(p, axis=0))
    if len(varied) != 1 or len(order := np.unique(p[:, varied[0]], return_index=True)[1]) < 3 * _ANCHOR_SPACING:
        return method(p)
    anchors = order[np.linspace(0, len(order) - 1, len(order) // _ANCHOR_SPACING + 1).round().astype(int)]
    known, rows = method(p[anchors])
    variances = [*system.diagonal("spread"), *system.diagonal("chi")]
    if len(known) < len(anchors) or not (known.x[:, variances] > 0).all():
        return method(p)
    table = known.x.copy()
    table[:, variances] = np.log(table[:, variances])
    spline = CubicSpline(p[anchors, varied[0]], table)

    def from_the_spline(p: np.ndarray) -> tuple[Saddles, np.ndarray]:
        x = spline(p[:, varied[0]]).clip(table.min(axis=0) - 1, table.max(axis=0) + 1)
        x[:, variances] = np.exp(x[:, variances])
        return system.equations.roots(x, p)

    others = np.delete(np.arange(len(p)), anchors)
    roots, own = _first_found(p[others], [from_the_spline, method])
    origins = np.append(anchors[rows], others[own])
    return concatenated([known, roots]).at(np.argsort(origins)), np.sort(origins)


def _by_the_spread(system: MatrixSystem, x: np.ndarray, p: np.ndarray) -> tuple[Saddles, np.ndarray]:
    """Beside a recovery the spread drifts through many decades, too slowly for state evolution and too far for Newton.

    So it is held while the rest settles, and moved the way it drifts, until that turns or it is on
    its floor.
    """
    found = {row: _with_held_spread(system, x[[row]], p[[row]]) for row in range(len(x))}
    roots = {row: root for row, root in found.items() if root is not None}
    return concatenated([system.points(x[:0], p[:0]), *roots.values()]), np.array(list(roots), dtype=int)


@np.errstate(divide="ignore", invalid="ignore")
def _with_held_spread(system: MatrixSystem, x: np.ndarray, p: np.ndarray) -> Saddles | None:
    variances, point = [*system.diagonal("spread"), *system.diagonal("chi")], system.points(evolved(system, x, p, 4), p)
    # Each other variance goes as a power of the one that is held.
    column, powers = variances[0], np.eye(len(variances))[0]

    def drift(log_spread: float) -> float:
        """The share by which a step of state evolution would change it."""
        nonlocal point, powers
        guess, before = point.x.copy(), point.x[0, variances]
        guess[0, variances] *= np.exp(powers * (change := log_spread - np.log(guess[0, column])))
        point, has_converged = system.equations.iterated(
            guess, p, held=[column], tolerance=1e-10, iterations=2 * _NEWTON_STEPS
        )
        if not has_converged[0]:
            raise NoSolution("the other unknowns have no root at this spread")
        if abs(change) > 0.1:
            powers = np.nan_to_num(np.log(point.x[0, variances] / before) / change).clip(-1, 1)
            powers[0] = 1
        return -float(point.residual[0, column] / point.x[0, column])

    if not point.x[0, column] > 0:
        return None
    with contextlib.suppress(NoSolution):
        place = np.log(point.x[0, column])
        direction = np.sign(drift(place))
        for move in _MOVES:
            before, place = place, place + direction * np.log(move)
            goes_on = direction * drift(place) > 0
            if system.on_floor(point)[0, column] and direction <= 0:
                roots, _ = system.equations.roots(point.x, p)
                return roots if len(roots) else None
            if not goes_on:
                drift(brentq(drift, before, place, xtol=1e-11))
                return point
    return None


def _first_found(p: np.ndarray, methods: Sequence[Method]) -> tuple[Saddles, np.ndarray]:
    """Each method is given the rows for which those before it found no root."""
    rows, found, origins = np.arange(len(p)), [], []
    for method in methods:
        roots, own = method(p[rows])
        found.append(roots)
        origins.append(rows[own])
        if not len(rows := np.delete(rows, own)):
            break
    order = np.argsort(np.concatenate(origins))
    return concatenated(found).at(order), np.concatenate(origins)[order]


def find_roots(
    system: MatrixSystem, p: np.ndarray, target: Target | None = None, unstable: bool = False
) -> tuple[Saddles, np.ndarray]:
    """The distinct roots for some rows of parameters, in their order, and the row of each."""
    if system.regime.is_convex and not system.regime.is_tilted:
        return _only_root(system, p)
    starts = starts_of(system)
    grid = np.stack([*(starts.near(p, target) if target else []), *starts.everywhere(p)], axis=1)
    x, rows = grid.reshape(-1, grid.shape[2]), np.repeat(np.arange(len(p)), grid.shape[1])
    roots, origins = settled(system, x, p[rows])
    in_wells, their_rows = _from_wells(system, p)
    roots, owners = _distinct(concatenated([roots, in_wells]), np.append(rows[origins], their_rows))
    if unstable or target is not None:
        # An unstable root lies between two stable ones.
        pairs = [pair for pair in itertools.combinations(range(len(roots)), 2) if owners[pair[0]] == owners[pair[1]]]
        between = [(1 - t) * roots.x[a] + t * roots.x[b] for a, b in pairs for t in (0.2, 0.4, 0.6, 0.8)]
        x, rows = np.vstack([x, *between]), np.append(rows, [owners[a] for a, _ in pairs for _ in range(4)]).astype(int)
        others, origins = settled(system, x, p[rows], steps=1, seeks_stable=False)
        roots, owners = _distinct(concatenated([roots, others]), np.append(owners, rows[origins]))
    return roots, owners


def _distinct(roots: Saddles, rows: np.ndarray) -> tuple[Saddles, np.ndarray]:
    """Of roots too close to tell apart, a stable one is kept."""
    kept: dict[int, list[int]] = {}
    for k in np.lexsort([largest(roots.residual / roots.scales), ~roots.is_stable, rows]).tolist():
        own = kept.setdefault(rows[k], [])
        if (largest((roots.x[own] - roots.x[k]) / np.maximum(roots.scales[own], roots.scales[k])) > _SAME).all():
            own.append(k)
    order = np.array([k for own in kept.values() for k in own], dtype=int)
    return roots.at(order), rows[order]
