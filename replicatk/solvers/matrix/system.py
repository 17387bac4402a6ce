"""The equations with matrix overlaps, as Newton's method, the search and the continuation of branches need them."""

import functools
from collections.abc import Sequence
from typing import NamedTuple

import numpy as np
import sympy as sp

from replicatk.codegen.statics.functions import CompiledEquations, RowFunction
from replicatk.numerics.floats import TINY
from replicatk.numerics.formulas.graph import INFINITE, ZERO, Formula, argument, log, maximum, sqrt, total, where
from replicatk.replica.matrix.theory import MatrixTheory
from replicatk.semantics.channels import Key
from replicatk.semantics.parameters import Values
from replicatk.solvers.matrix.confinement import Confinement
from replicatk.solvers.matrix.convexity import Convexity
from replicatk.solvers.matrix.coordinates import FLOOR, LOWEST_FLOOR, MatrixCoordinates, Regime
from replicatk.solvers.matrix.equations import FixedAverage, MatrixEquations
from replicatk.solvers.matrix.observables import Observables
from replicatk.solvers.saddle.existence import Test, tests_of
from replicatk.solvers.saddle.system import LOWEST_REPLICON, Saddles, SaddleSystem, described, named

# Starts that come this close, in natural units, end at the same root.
_MERGING_WIDTH = 2e-3
# A signal below this share of the teachers' norm is none.
_NO_SIGNAL = 1e-9
# Newton's method does not resolve unknowns that are all below this.
_COLLAPSED = 1e-14
# The rounding of a residual and the step of a difference, which is about its square root without steps. With steps the
# residuals come from tables, which are noisier than quadratures.
_QUADRATURE_NOISE, _TABLE_NOISE = (1e-14, 1e-7), (1e-12, 1e-4)
# A floor moves with the other unknowns, so a variance within this factor of it has stopped there.
_ON_FLOOR = 1.001


class MatrixSetting(NamedTuple):
    """All that the equations depend on, other than the regime and the number of steps."""

    theory: MatrixTheory
    fixed: tuple[FixedAverage, ...]
    # Those of the Hamiltonian come first.
    parameters: tuple[sp.Symbol, ...]

    def rows(self, points: Sequence[Values]) -> np.ndarray:
        return np.array([[*(values[x] for x in self.parameters), LOWEST_FLOOR] for values in points])

    def regimes(self, p: np.ndarray) -> list[Regime]:
        """For each of some rows of parameters."""
        convex = convexity(self).of(p).tolist()
        pairs = zip(p[:, :2].tolist(), convex, strict=True)
        return [Regime(temperature == 0, n != 0, own[0], tuple(own[1:])) for (temperature, n), own in pairs]


@functools.lru_cache(maxsize=64)
def convexity(setting: MatrixSetting) -> Convexity:
    return Convexity(setting.theory.hamiltonian, setting.parameters, [fixed.function for fixed in setting.fixed])


@functools.lru_cache(maxsize=64)
def confinement(setting: MatrixSetting) -> Confinement:
    return Confinement(setting.theory, [*setting.parameters, FLOOR])


class MatrixSystem(SaddleSystem):
    """With a number of steps whose tilts are all among the unknowns. A fixed break is one that is held."""

    def __init__(self, setting: MatrixSetting, regime: Regime, steps: int) -> None:
        self.setting, self.regime, self.steps, self.hamiltonian = setting, regime, steps, setting.theory.hamiltonian
        self.coordinates = z = MatrixCoordinates(setting.theory, regime, steps, setting.parameters)
        self.saddle = MatrixEquations(z, setting.fixed)
        self.unknowns, self.parameters = z.names, z.parameters
        self.average_columns = list(range(len(setting.theory.unknown_averages)))

    def with_steps(self, steps: int) -> "MatrixSystem":
        return matrix_system(self.setting, self.regime, steps)

    def function(self, outputs: Sequence[Formula]) -> RowFunction:
        """Of the unknowns and the parameters."""
        return RowFunction(self.coordinates.arguments, outputs)

    def diagonal(self, kind: str) -> list[int]:
        """The columns of the diagonals of "spread", "chi", "gap1" and so on."""
        return [int(column) for matrix in self.coordinates.columns(kind) for column in matrix.diagonal()]

    def described(self, p: np.ndarray) -> str:
        return described(named(self.parameters[:-1], p[:-1]))

    @functools.cached_property
    def equations(self) -> CompiledEquations[Saddles]:  # type: ignore[override]
        z, saddle = self.coordinates, self.saddle
        values = [*saddle.residuals, saddle.f, maximum(saddle.replicon(self.steps), LOWEST_REPLICON), INFINITE]
        noise = _TABLE_NOISE if self.steps else _QUADRATURE_NOISE
        return CompiledEquations(Saddles, z.unknowns, z.arguments[len(z.unknowns) :], z.bounds, values, *noise)

    @functools.cached_property
    def residuals(self) -> RowFunction:
        """With f after them."""
        return self.function([*self.saddle.residuals, self.saddle.f])

    @functools.cached_property
    def fine_sizes(self) -> RowFunction:
        return self.function(self.coordinates.fine_sizes)

    @functools.cached_property
    def bare_residuals(self) -> RowFunction:
        """Those of spins that feel neither couplings nor patterns."""
        return self.function(MatrixEquations(self.coordinates, self.setting.fixed, is_bare=True).residuals)

    @functools.cached_property
    def teacher_overlaps(self) -> RowFunction:
        """The entries of ρ for each species, as a function of the parameters."""
        z = self.coordinates
        return RowFunction(z.arguments[len(z.unknowns) :], [x for state in z.species for x in state.rho.ravel()])

    def roots(
        self,
        x: np.ndarray,
        p: np.ndarray,
        seeks_stable: np.ndarray | bool = True,
        groups: np.ndarray | None = None,
        held: Sequence[int] = (),
    ) -> tuple[Saddles, np.ndarray]:
        return self.equations.roots(x, p, seeks_stable, groups, _MERGING_WIDTH * seeks_stable, held)

    @functools.cached_property
    def _floors(self) -> RowFunction:
        """The floor under each unknown, which is 0 for most. A spread has none where there is no signal."""
        z, floors = self.coordinates, dict[sp.Basic, Formula]()
        for state in z.species:
            none = _NO_SIGNAL * total(state.rho.diagonal()) * argument(FLOOR)
            least_spread = [where(x > none, x, ZERO) for x in state.least_spread]
            floors |= dict(zip(state.names["spread"].diagonal(), least_spread, strict=True))
            floors |= dict(zip(state.names["chi"].diagonal(), state.least_chi, strict=True))
        return self.function([floors.get(name, ZERO) for name in z.names])

    def on_floor(self, points: Saddles) -> np.ndarray:
        """Which unknowns of each point have stopped at their floor. Where it can, such a variance vanishes."""
        floors = self._floors(points.arguments)
        return (floors > 0) & (points.x <= _ON_FLOOR * floors)

    def is_recovered(self, points: Saddles) -> np.ndarray:
        """Whether each vector with teachers is a combination of those, in every configuration."""
        on_floor = self.on_floor(points)
        has_teachers = [len(state.rho) > 0 for state in self.coordinates.species for _ in state.least_spread]
        is_exact = on_floor[:, self.diagonal("spread")] & (on_floor[:, self.diagonal("chi")] | self.regime.is_cold)
        return np.logical_and(is_exact[:, has_teachers].all(axis=1), any(has_teachers))

    def is_jammed(self, points: Saddles) -> np.ndarray:
        """Whether hard constraints have left no room, although the student is not its teacher."""
        is_stiff = self.on_floor(points)[:, self.diagonal("chi")].any(axis=1)
        is_noisy = ~self.on_floor(points)[:, self.diagonal("spread")].all(axis=1)
        is_spread = (points.x[:, self.diagonal("spread")] > 0).any(axis=1)
        # Constraints without a margin can always be met by spins that are all 0.
        has_collapsed = (np.abs(points.x) < _COLLAPSED).all(axis=1)
        return np.asarray(
            ((is_stiff & is_noisy & is_spread) | has_collapsed) & (self.hamiltonian.constraints is not None)
        )

    def admits(self, roots: Saddles) -> np.ndarray:
        """A branch ends where it reaches the floor."""
        return roots.is_valid & ~self.is_recovered(roots) & ~self.is_jammed(roots)

    @functools.cached_property
    def measured(self) -> Observables:
        return Observables(self.saddle)

    @functools.cached_property
    def observables(self) -> dict[Key, Formula]:  # type: ignore[override]
        """For several vectors, q and q_diag are the means of their diagonals."""
        z, count = self.coordinates, len(self.hamiltonian.vectors)
        found = {average.key: value for average, value in self.measured.averages.items()}
        found["q", None] = total(x for state in z.species for x in state.overlaps[-1].diagonal()) / count
        found["q_diag", None] = total(x for state in z.species for x in state.q_diag.diagonal()) / count
        found["energy", None] = self.measured.energy
        if not self.regime.is_cold:
            found["entropy", None] = self.measured.entropy
        return found

    @functools.cached_property
    def _shapes(self) -> RowFunction:
        """The site averages and the overlaps, in units that change only with the length of the spins."""
        z, lengths = self.coordinates, dict[sp.Basic, Formula]()
        for state in z.species:
            length = maximum(*state.lengths, TINY)
            norm = maximum(*state.rho.diagonal()) if len(state.rho) else length**2
            lengths |= {x.symbol: length * sqrt(norm) for x in state.terms.channel.averages}
        averages = [z.unknowns[k] / lengths[z.names[k]] for k in self.average_columns]
        overlaps = [
            x / maximum(*state.lengths, TINY**0.5) ** 2 for state in z.species for x in state.overlaps[-1].diagonal()
        ]
        return self.function([*averages, *overlaps, *(log(x + TINY) for state in z.species for x in state.lengths)])

    def unsigned(self, points: Saddles) -> np.ndarray:
        found = self._shapes(points.arguments)
        found[:, self.average_columns] = np.sort(np.abs(found[:, self.average_columns]), axis=1)
        return found


matrix_system = functools.lru_cache(maxsize=256)(MatrixSystem)


@tests_of.register(MatrixSystem)
@functools.lru_cache(maxsize=256)
def _tests(system: MatrixSystem) -> list[Test]:
    h = system.hamiltonian
    sizes = RowFunction.of(system.parameters, [channel.size for channel in h.channels])

    def of_sizes(p: np.ndarray) -> str | None:
        for channel, size in zip(h.channels, sizes.at(p).tolist(), strict=True):
            if size < 0 or (size == 0 and channel in h.species):
                return f"the size {channel.size}*N is not positive. Check its parameters."
            if size > 0 and p[1] < 0 and channel in h.patterns and channel.is_hard:
                return f"at n < 0 a sample without states has infinite weight, so `{channel.energy}` needs n ≥ 0."
        if p[0] == 0 and p[1] != 0:
            return "with several vectors, real spins, teachers or `fix=`, T = 0 needs n = 0. Use a small T."
        return None

    tests: list[Test] = [of_sizes]
    if system.regime.is_tilted:
        tests.append(confinement(system.setting).condensing)
    if not system.regime.is_convex or system.regime.is_tilted:  # a convex energy that has a root is confining
        tests.append(confinement(system.setting).reason)
    return tests
