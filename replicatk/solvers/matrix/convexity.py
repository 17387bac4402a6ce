"""Whether each channel of a Hamiltonian is convex, and whether a potential jumps, at given parameters.

A convex Hamiltonian has one phase and keeps replica symmetry, and its proximal maps are roots. A loss may be written
with any functions, so it is probed along many lines, at scales from 0.001 to 1000.
"""

import functools
from collections.abc import Sequence

import numpy as np
import sympy as sp

from replicatk.codegen.statics.functions import RowFunction
from replicatk.language.functions import as_cases, corner_arguments
from replicatk.language.measures import derivative
from replicatk.language.symbols import parameters_of
from replicatk.semantics.channels import Entry, OrderSymbol, entries_in
from replicatk.semantics.hamiltonian import Hamiltonian

_LINES, _PLACES = 96, np.linspace(-2, 2, 41)
# A second difference below this share of the values is no rounding.
_BENT = 1e-10
# After this many halvings a cell is a rounding wide. What is left of the change across it is a jump.
_HALVINGS, _JUMP = 45, 1e-5
# The places beside a corner. Three of them show a jump, whichever way it goes.
_AT_A_CORNER = 1e-4 * np.array([-3, -1, 1, 3])
# The lines have sizes from 1/this to this, and a corner is looked at only so far out along one.
_REACH = 1e3
# It stands for the infinite change at a wall, and stays finite when it is compared with a share of itself.
_WALL = 1e300


def with_numbered_values(expr: sp.Basic) -> sp.Basic:
    """Each listed entry then stands for the number of its value, as a share of how many it has."""
    chosen = {}
    for entry in (entry for entry in expr.atoms(Entry) if entry.values):
        cases = [(value, entry < sp.Rational(k, len(entry.values))) for k, value in enumerate(entry.values, 1)]
        chosen[entry] = sp.Piecewise(*cases[:-1], (entry.values[-1], True))
    return expr.xreplace(chosen)


def drawn(variables: Sequence[sp.Symbol], rng: np.random.Generator, count: int) -> np.ndarray:
    """A column for each: unit Gaussians, or for a listed entry the shares that `with_numbered_values` reads."""
    columns = [rng.random(count) if isinstance(x, Entry) and x.values else rng.normal(size=count) for x in variables]
    return np.reshape(columns, (len(variables), count)).T


class Potential:
    """An energy as a function of the `moving` variables. `parameters` are those of the rows that it is given."""

    def __init__(self, energy: sp.Expr, moving: Sequence[sp.Symbol], parameters: Sequence[sp.Symbol]) -> None:
        # No line hits a single value at which the energy is another. If all others are forbidden, that is convex.
        singled_out = any(x.has(*moving) for x in energy.atoms(sp.Eq, sp.Ne, sp.KroneckerDelta))
        self._has_spikes = singled_out and not energy.has(sp.oo)
        energy = with_numbered_values(energy)
        self._columns = [k for k, x in enumerate(parameters) if x in parameters_of(energy)]
        own = [parameters[k] for k in self._columns]
        others = sorted(energy.free_symbols - {*moving, *own}, key=str)
        corners = sorted((x for x in corner_arguments(as_cases(energy)) if x.has(*moving)), key=sp.default_sort_key)
        self._function, *self._corners = (RowFunction.of([*moving, *others, *own], [x]) for x in (energy, *corners))
        rng, scales = np.random.default_rng(0), np.geomspace(1 / _REACH, _REACH, _LINES)[:, None]
        still = np.zeros((_LINES, len(others)))
        self._centres = np.hstack([scales * rng.normal(size=(_LINES, len(moving))), drawn(others, rng, _LINES)])
        self._directions = np.hstack([scales * rng.normal(size=(_LINES, len(moving))), still])
        self._is_convex = functools.lru_cache(maxsize=1024)(self._is_convex_at)

    def _along(self, places: np.ndarray, values: Sequence[float], function: RowFunction | None = None) -> np.ndarray:
        """A row of energies for each line. `places` has one such row, or one for each."""
        points = self._centres[:, None] + places[..., None] * self._directions[:, None]
        rows = np.concatenate([points, np.broadcast_to(values, (*points.shape[:2], len(values)))], axis=2)
        return (function or self._function)(rows.reshape(-1, rows.shape[2])).reshape(points.shape[:2])

    def is_convex(self, p: np.ndarray) -> np.ndarray:
        """For each of some rows of parameters."""
        return np.array([self._is_convex(*row) for row in p[:, self._columns].tolist()], dtype=bool)

    @np.errstate(all="ignore")
    def _is_convex_at(self, *values: float) -> bool:
        """Even steps could pass over a narrow window, so each line is also looked at where it meets a corner."""
        places = [_PLACES]
        for corner in self._corners:
            start, end = self._along(np.array([0.0, 1.0]), values, corner).T
            places.append(np.nan_to_num(start / (start - end)).clip(-_REACH, _REACH)[:, None] + _AT_A_CORNER)
        return not self._has_spikes and not any(self._is_bent(self._along(own, values)) for own in places)

    @staticmethod
    def _is_bent(found: np.ndarray) -> bool:
        left, middle, right = found[:, :-2], found[:, 1:-1], found[:, 2:]
        size = np.abs(left) + np.abs(right) + np.abs(found[:, [0]]).clip(max=1)
        return bool((2 * middle - left - right > _BENT * size).any())

    @np.errstate(invalid="ignore")
    def has_jumps(self, p: np.ndarray) -> bool:
        """For one row. On each line, the cell with the largest change is halved again and again."""
        places, values = np.tile(_PLACES, (_LINES, 1)), p[self._columns].tolist()
        changes = []
        for _ in range(_HALVINGS):
            across = np.nan_to_num(np.abs(np.diff(self._along(places, values))), posinf=_WALL)
            changes.append(across.max(axis=1))
            low, high = np.take_along_axis(places, across.argmax(axis=1)[:, None] + [0, 1], axis=1).T
            places = np.column_stack([low, (low + high) / 2, high])
        return bool((changes[-1] > _JUMP * changes[0] + _BENT).any())


class Convexity:
    """`fixed` are the site functions whose averages are held."""

    def __init__(self, hamiltonian: Hamiltonian, parameters: Sequence[sp.Symbol], fixed: Sequence[sp.Expr]) -> None:
        self.patterns = [Potential(x.energy, x.variables, parameters) for x in hamiltonian.patterns]
        self._sites = _of_the_sites(hamiltonian, parameters, fixed)

    def of(self, p: np.ndarray) -> np.ndarray:
        """For each row of parameters: whether H is convex, and then whether each potential V is."""
        of_sites = np.zeros(len(p), dtype=bool) if self._sites is None else self._sites.is_convex(p)
        found = np.column_stack([of_sites, *(patterns.is_convex(p) for patterns in self.patterns)])
        found[:, 0] = found.all(axis=1)
        return found


def _of_the_sites(h: Hamiltonian, parameters: Sequence[sp.Symbol], fixed: Sequence[sp.Expr]) -> Potential | None:
    """E, as a function of one site's spins and of the averages that are linear in those. None if H cannot be convex."""
    spins = [spin for species in h.species for spin in species.variables]

    def is_linear(function: sp.Expr) -> bool:
        return not any(function.diff(spin).has(*spins) for spin in entries_in(function) if spin in spins)

    if h.couplings or any(spin.values or spin.is_spherical for spin in spins):
        return None
    if not all(is_linear(x) and not x.has(sp.Piecewise) for x in (*fixed, *(vector.function for vector in h.vectors))):
        return None
    linear = [x.symbol for x in h.averages if is_linear(x.function) and not x.function.has(sp.Piecewise)]
    functions = {x.symbol: x.function for x in h.averages if x.symbol not in linear}
    for species in h.species:
        column = sp.Matrix([vector.function for vector in species.vectors])
        functions |= dict(zip(species.self_overlaps, column * column.T, strict=True))
    if any(derivative(h.site_energy, symbol).has(OrderSymbol) for symbol in functions):
        return None
    return Potential(h.site_energy.xreplace(functions), [*spins, *linear], parameters)
