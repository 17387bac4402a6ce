"""Where the search for roots with matrix overlaps starts."""

import functools
import itertools
import warnings
from typing import Literal, TypeAlias

import numpy as np

from replicatk.codegen.statics.functions import RowFunction
from replicatk.errors import SearchWarning
from replicatk.language.measures import derivative
from replicatk.numerics.formulas.graph import Formula, sqrt
from replicatk.numerics.points import spread_evenly
from replicatk.semantics.channels import OrderSymbol
from replicatk.solvers.matrix.coordinates import LOWEST_FLOOR
from replicatk.solvers.matrix.evolution import evolved
from replicatk.solvers.matrix.system import MatrixSystem
from replicatk.solvers.matrix.wells import EnergyWells, Norm
from replicatk.solvers.saddle.target import Target

Start: TypeAlias = Literal["uninformed", "informed"]
STARTS = ("uninformed", "informed")

# In natural units, the overlap from which an uninformed student starts.
_INFINITESIMAL = 1e-7
# The share of q_diag − q that a frozen start adds to q. The rest keeps χ positive.
_FROZEN_SHARE = 0.9
# The susceptibilities that are tried in turn, until the equations have a value.
_SUSCEPTIBILITIES = (1.0, 1e-2, 1e2, 1e-4, 1e4, 1e-7, 1e7)
# The starts for each average in which E is not linear, and the most such averages whose wells they can be sure to meet.
_STARTS_PER_AVERAGE, _MOST_AVERAGES = 16, 3
# The share of its teacher that a start has, and its noise: for one that is far from every limit, and for one that lies
# in the basin of a good student.
_GENERIC, _GOOD = (0.7, 0.3), (0.9, 0.1)
# The range of an average is a unit to divide by, so it stops here if the spins vanish.
_LEAST_RANGE = 1e-100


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

    def generic(self, p: np.ndarray) -> np.ndarray:
        """Neither informed nor uninformed, for when any start will do."""
        return self.partly_informed(p, *_GENERIC)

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
        if self.system.regime.is_cold:  # q is q_diag already
            return x
        temperature, moved = p[:, :1], _FROZEN_SHARE * x[:, self._chi]
        x[:, self._chi] -= moved
        x[:, self._spread] += temperature * moved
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
        evenly = spread_evenly(_STARTS_PER_AVERAGE * min(count, _MOST_AVERAGES) ** 2, count)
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
        ranges = np.nan_to_num(self._ranges(np.hstack([x, p])), nan=1.0).clip(min=_LEAST_RANGE)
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
            share, noise = _GOOD
            found += [self.informed(p), self.partly_informed(p, share, noise), self.partly_informed(p, -share, noise)]
        return found + self.wide(p)


starts_of = functools.lru_cache(maxsize=256)(MatrixStarts)
