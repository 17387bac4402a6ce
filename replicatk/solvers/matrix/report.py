"""A root with matrix overlaps as a solution: its values, each with a bound on its numerical error."""

import functools
import itertools
import warnings
from collections.abc import Sequence
from typing import NamedTuple

import numpy as np
import sympy as sp

from replicatk.codegen.statics.machine import STRICT
from replicatk.errors import InvalidInput, NoSolution, SearchWarning
from replicatk.numerics.errors import EstimatedRoot, Sensitivity
from replicatk.numerics.formulas.calculus import roundings
from replicatk.numerics.formulas.correlated import zeros
from replicatk.numerics.formulas.graph import total
from replicatk.solvers.matrix.floor import at_the_floor, vanishing_floor
from replicatk.solvers.matrix.system import MatrixSystem
from replicatk.solvers.matrix.wells import Norm
from replicatk.solvers.saddle.report import TABLE_ROUNDING, Numbers
from replicatk.solvers.saddle.system import Saddles

Observed = tuple[tuple[str, sp.Expr], ...]

# What rounding leaves of a number of the order of 1 that comes from quadratures.
_ROUNDING = 4e-15
# The error of a mode that comes from differences, on top of what rounding does to it.
_DIFFERENCED_MODE = 1e-7
# An observable with a larger error has its weight beyond the reach of the quadratures.
_ROUGH = 1e-3
# What a solution and its dataset call their own, beyond the quantities here.
_RESERVED = (
    "stable",
    "kind",
    "steps",
    "modes",
    "longitudinal",
    "x",
    "beta_x",
    "replicons",
    "entropy",
    "level",
    "vector",
)
# A value whose error bound is this many times larger is lost in it, and is given as 0.
_LOST = 10


class Measurement(NamedTuple):
    values: Numbers
    errors: Numbers
    modes: np.ndarray


class RootReport:
    """The quantities at the roots of one system. `fixed` has the levels whose breaks cannot move."""

    def __init__(self, system: MatrixSystem, observed: Observed, fixed: tuple[int, ...]) -> None:
        self.system, z = system, system.coordinates
        self._held = [z.tilt_columns[level - 1] for level in fixed]
        self._rounding = TABLE_ROUNDING if system.steps else _ROUNDING
        quantities, self._observed = self._quantities(fixed), list[str]()
        for name, scalar in observed:
            if (own := system.hamiltonian.average_called(scalar)) is None or own.key != (name, None):
                check_name(name, [*quantities, *dict(observed).keys() - {name}])
                quantities[name] = np.array(system.measured.of(name, scalar), object)
                self._observed.append(name)
        self._shapes = {name: value.shape for name, value in quantities.items()}
        formulas = [entry for value in quantities.values() for entry in value.ravel()]
        self._values = system.function([*system.saddle.residuals, *formulas])
        # A bound counts about four roundings for each number.
        noise = [abs(x) + error / 4 for x, error in zip(formulas, roundings(formulas), strict=True)]
        self._with_noise = system.function([*system.saddle.residuals, *formulas, *noise, *z.sizes, *z.differences])

    def _quantities(self, fixed: tuple[int, ...]) -> dict[str, np.ndarray]:
        """f comes first. Without any step, what has an entry for each level loses that axis."""
        system, saddle, z = self.system, self.system.saddle, self.system.coordinates
        levels = range(system.steps + 1)
        overlaps = [self._over_vectors([state.overlaps[level] for state in z.species]) for level in levels]
        found: dict[str, object] = {"f": saddle.f, "q": overlaps if system.steps else overlaps[0]}
        if system.steps:
            found |= {"x": [z.temperature * y for y in z.tilts[1:]], "beta_x": z.tilts[1:]}
        found["q_diag"] = self._over_vectors([state.q_diag for state in z.species])
        found["chi"] = self._over_vectors([state.chi for state in z.species])
        system.hamiltonian.check_free("chi", "beta_x", "replicons", "log_prior", "state_f", "complexity")
        for average, value in system.measured.averages.items():
            if isinstance(average, Norm):  # it is in q_diag
                continue
            found[average.name] = value if average.position is None else [*found.get(average.name, []), value]  # type: ignore[misc]
        found["energy"] = system.measured.energy
        if not system.regime.is_cold:
            found["entropy"] = system.measured.entropy
            if any(x.values and x.declaration.is_weighted for own in system.hamiltonian.species for x in own.variables):
                found["log_prior"] = system.measured.log_prior
        if system.steps:
            found["replicons"] = [saddle.replicon(level) for level in levels]
        found["replicon"] = saddle.replicon(system.steps)
        if system.steps == 1 and fixed:  # Monasson's ∂(y f)/∂y and y² ∂f/∂y
            growth = total(z.tilts[level] * saddle.by_tilt(level) for level in fixed)
            found |= {"state_f": saddle.f + growth, "complexity": z.tilts[1] * growth}
        return {name: np.array(value, object) for name, value in found.items()}

    def _over_vectors(self, blocks: Sequence[np.ndarray]) -> np.ndarray:
        """A matrix for each species, as one over all vectors. For one vector it is a number."""
        h = self.system.hamiltonian
        whole = zeros(len(h.vectors), len(h.vectors))
        for species, block in zip(h.species, blocks, strict=True):
            places = [h.vectors.index(vector) for vector in species.vectors]
            whole[np.ix_(places, places)] = block
        return whole if len(whole) > 1 else whole[0, 0]

    @np.errstate(all="ignore")
    def __call__(self, roots: Saddles) -> list[Measurement | NoSolution]:
        on_floor = self.system.on_floor(roots)
        inside = np.flatnonzero(~on_floor.any(axis=1))
        found = dict(zip(inside.tolist(), zip(*self._read(roots.at(inside), self._held), strict=True), strict=True))
        for row in np.flatnonzero(on_floor.any(axis=1)).tolist():
            read = functools.partial(self._read, held=[*np.flatnonzero(on_floor[row]).tolist(), *self._held])
            found[row] = at_the_floor(self.system, roots.at([row]), read, self._held) or (np.full(1, np.nan),) * 2
        free = [k for k in range(roots.size) if k not in self._held]
        modes = np.sort_complex(np.linalg.eigvals(roots.jacobian[:, free][:, :, free]))
        return [self._measurement(*found[row], modes[row], roots.p[row]) for row in range(len(roots))]

    @np.errstate(all="ignore")
    def limit(self, rungs: Saddles, column: int) -> Measurement | NoSolution:
        """From a ladder of true roots, on which the variance in this column vanishes."""
        modes = np.sort_complex(np.linalg.eigvals(rungs.jacobian[0]))
        return self._measurement(*vanishing_floor(*self._read(rungs, [column])), modes, rungs.p[0])

    def _read(self, roots: Saddles, held: Sequence[int]) -> tuple[np.ndarray, np.ndarray]:
        """A row of values and a row of errors for each root. The `held` unknowns have no equation."""
        size, count = roots.size, self._values.size
        standard, noise, sizes, steps = np.split(
            self._with_noise(roots.arguments), [count, 2 * count - size, 2 * count], axis=1
        )
        strict = self._values(roots.arguments, STRICT)
        gaps = np.abs(strict - standard)
        # How large the true residuals may be, and so how far the root may be off.
        misfits = (
            np.abs(strict[:, :size]) + 2 * gaps[:, :size] + self._rounding * np.maximum(np.abs(roots.x), sizes / 4)
        )
        errors = 2 * (gaps[:, size:] + self._rounding * noise)
        is_free = np.array([k not in held for k in range(size)])
        kept = np.append(is_free, np.ones(count - size, dtype=bool))
        for row, arguments in enumerate(roots.arguments):

            def beside(unknowns: np.ndarray, arguments: np.ndarray = arguments) -> np.ndarray:
                rows = np.repeat(arguments[None], len(unknowns), axis=0)
                rows[:, :size][:, is_free] = unknowns
                return self._values(rows)[:, kept]

            root = EstimatedRoot(
                beside, roots.x[row, is_free], standard[row, kept], sizes[row, is_free], steps[row, is_free]
            )
            errors[row] += Sensitivity(root, roots.jacobian[row][np.ix_(is_free, is_free)]).errors(
                misfits[row, is_free]
            )
        errors[np.abs(strict[:, size:]) == np.inf] = 0  # at T = 0 a replicon can be −∞
        return strict[:, size:], errors

    def _measurement(
        self, row: np.ndarray, bounds: np.ndarray, modes: np.ndarray, p: np.ndarray
    ) -> Measurement | NoSolution:
        if np.isnan(row[0] + bounds[0]):
            return NoSolution(f"an average does not converge at {self.system.described(p)}. Move away from this point.")
        # Adding 0.0 takes the sign off a zero.
        values, errors = self._by_name(np.where(np.abs(row) < bounds / _LOST, 0, row) + 0.0), self._by_name(bounds)
        for name in self._observed:
            if not errors[name] <= _ROUGH * np.maximum(1, np.abs(values[name])):
                values[name] = errors[name] = np.nan
                where = self.system.described(p)
                message = f"the average of '{name}' does not converge at {where}, so it is NaN. It may be infinite."
                warnings.warn(message, SearchWarning, stacklevel=2)
        values["longitudinal"] = float(modes.real.min(initial=1 if not len(modes) else np.inf))
        errors["longitudinal"] = _DIFFERENCED_MODE * max(1, float(np.abs(modes).max(initial=0)))
        return Measurement(values, errors, modes if modes.imag.any() else modes.real)

    @functools.cached_property
    def _places(self) -> list[tuple[str, int, int, tuple[int, ...]]]:
        ends = itertools.pairwise(itertools.accumulate((int(np.prod(x)) for x in self._shapes.values()), initial=0))
        return [(name, *pair, shape) for (name, shape), pair in zip(self._shapes.items(), ends, strict=True)]

    def _by_name(self, row: np.ndarray) -> Numbers:
        plain = row.tolist()
        return {name: row[low:high].reshape(shape) if shape else plain[low] for name, low, high, shape in self._places}


def check_name(name: str, taken: Sequence[str]) -> None:
    """That of an observable. Each quantity has its error under its name with "_error"."""
    names = {*taken, *_RESERVED}
    if name in names or f"{name}_error" in names or name.removesuffix("_error") in names:
        raise InvalidInput(
            f"a solution uses the name '{name}' for another quantity or its error. Rename that observable."
        )


report_of = functools.lru_cache(maxsize=256)(RootReport)
