"""The unknowns with matrix overlaps, with their natural sizes and their limits.

They are the site averages; for each species the spread, χ, and what each step adds to q; and the tilts y = x/T of the
breaks. The spread is the outermost q less the part Mᵀρ⁻¹M that the teachers explain. Unlike q it keeps its digits
as a student becomes its teacher. The parameters start with T and n, and end with the floor.
"""

import functools
import itertools
from collections.abc import Sequence
from typing import NamedTuple

import numpy as np
import sympy as sp

from replicatk.codegen.statics.translation import Translation
from replicatk.language.symbols import T, n
from replicatk.numerics.formulas.correlated import identity, matrix, product, pseudo_inverse, zeros
from replicatk.numerics.formulas.graph import ONE, ZERO, Formula, Operand, argument, maximum, sqrt, total
from replicatk.replica.matrix.members import ChannelMember
from replicatk.replica.matrix.theory import MatrixTheory, SpeciesTerms
from replicatk.semantics.channels import OrderSymbol
from replicatk.solvers.matrix.traces import Fields, MatrixTrace
from replicatk.solvers.saddle.coordinates import DIFFERENCE

# The share of q below which neither the spread nor Tχ may fall. Perfect recovery has infinite conjugates, so it is no
# root. On this floor it is one, and its values follow from the limit of a vanishing floor.
FLOOR = OrderSymbol("floor")
LOWEST_FLOOR = 1e-11

# The step of a central difference, in natural sizes: the cube root of what quadratures leave of a residual.
_DIFFERENCE = 3e-6
# Newton's steps are a small share of a scale, and a variance may change by more than that share of its size.
STRETCH = 4
# Where spins vanish altogether, sizes stop at this share of the teachers' norm.
_VANISHED = 1e-6
# A spread or a gap can be 0, so its size includes a share of the variance within it: for a step, and for a difference.
_COARSE_DIVISOR, _FINE_SHARE = 10, 1e-4


class Regime(NamedTuple):
    """What the equations may take for granted: T = 0, that n may differ from 0, and that H and each V are convex."""

    is_cold: bool
    is_tilted: bool
    is_convex: bool
    convex_patterns: tuple[bool, ...]


class SpeciesState:
    """The order parameters of one species, as matrices of formulas."""

    def __init__(self, terms: SpeciesTerms, formula: Translation, steps: int) -> None:
        self.terms, temperature, count = terms, formula(T), len(terms.channel.vectors)
        self.names = {
            "spread": terms.matrix("spread"),
            "chi": terms.chi,
            **{f"gap{j}": terms.matrix(f"gap{j}") for j in range(1, steps + 1)},
        }
        self.spread, self.chi, *self.gaps = (matrix(np.vectorize(argument, [object])(x)) for x in self.names.values())
        self.learnt = matrix(([argument(average.symbol) for average in row] for row in terms.learnt), count)
        self.rho = _teacher_overlaps(terms, formula)
        self.inverse_rho = pseudo_inverse(self.rho)
        # The best guess of the vectors from the teachers is `regression` times those.
        self.regression = product(self.learnt.T, self.inverse_rho)
        signal = product(self.regression, self.learnt)
        self.overlaps = list(itertools.accumulate(self.gaps, initial=signal + self.spread))
        self.q_diag = self.overlaps[-1] + self.chi * temperature

        floor = argument(FLOOR)
        unit = ONE if temperature is ZERO else temperature
        self.least_spread = signal.diagonal() * floor
        self.least_chi = (self.overlaps[-1].diagonal() + floor) * (floor / unit)
        small = _VANISHED * (total(self.rho.diagonal()) if len(self.rho) else ONE)
        vanished = np.array([small * (small / (abs(x) + small)) ** 2 for x in signal.diagonal()], object)
        inside = sum((gap.diagonal() for gap in self.gaps), self.chi.diagonal() * temperature)
        self.lengths = _roots(self.q_diag.diagonal() + vanished)
        # For each matrix, the sizes of its diagonal, and those over which the residuals are straight.
        spread = abs(self.spread.diagonal()) + vanished
        chi = abs(self.chi.diagonal()) + vanished / unit
        gaps = [abs(gap.diagonal()) + inside * _FINE_SHARE for gap in self.gaps]
        self.sizes = [spread + inside / _COARSE_DIVISOR, chi, *gaps]
        self.fine_sizes = self.sizes if steps else [spread + inside * _FINE_SHARE, chi]
        self.uncertainties = _roots(spread + inside)


def _roots(variances: np.ndarray) -> np.ndarray:
    return np.array([sqrt(abs(x)) for x in variances], object)


def _teacher_overlaps(terms: SpeciesTerms, formula: Translation) -> np.ndarray:
    """ρ."""
    teachers = [teacher.function for teacher in terms.channel.teachers]
    if not teachers:
        return zeros(0, 0)
    member = ChannelMember(sp.S.Zero, [], observed=teachers)
    unit = identity(len(member.gaussians))
    trace = MatrixTrace(member, formula, Fields(unit, unit, [ZERO]), is_convex=True)
    return matrix([trace.mean(member.reduced(a * b)) for b in teachers] for a in teachers)


class MatrixCoordinates:
    """Each member that is no list of names or of columns holds formulas."""

    def __init__(self, theory: MatrixTheory, regime: Regime, steps: int, parameters: Sequence[sp.Symbol]) -> None:
        self.theory, self.regime, self.steps, self.parameters = theory, regime, steps, [*parameters, FLOOR]
        known = {symbol: argument(symbol) for symbol in self.parameters}
        known |= {T: ZERO} if regime.is_cold else {}
        self.of_parameters = Translation(known)
        self.temperature = self.of_parameters(T)
        self.species = [SpeciesState(terms, self.of_parameters, self.steps) for terms in theory.species]

        averages = [average.symbol for average in theory.unknown_averages]
        tilts = [OrderSymbol(f"{theory.hamiltonian.symbol('beta_x').name}[{j}]") for j in range(self.steps)]
        entries = (name for state in self.species for names in state.names.values() for name in names)
        self.names: list[sp.Symbol] = [*averages, *dict.fromkeys(entries), *tilts]
        self.tilt_columns = [self.names.index(y) for y in tilts]
        self.unknowns = [argument(name) for name in self.names]
        self.arguments = [*self.unknowns, *map(argument, self.parameters)]

        # The first is n/T, which belongs to the level of all replicas.
        self.tilts = [argument(n) / self.temperature if regime.is_tilted else ZERO, *map(argument, tilts)]
        # An average that is no unknown cancels out of f and of the equations, so it may as well be 0.
        known = {x.symbol: argument(x.symbol) if x.symbol in averages else ZERO for x in theory.hamiltonian.averages}
        for state in self.species:
            known |= named(state.terms.channel.self_overlaps, state.q_diag) | named(state.terms.chi, state.chi)
        self.formula = self.of_parameters.extended(known)

    def columns(self, kind: str) -> list[np.ndarray]:
        """For each species, the column of each entry of its "spread", "chi", "gap1" and so on."""
        return [np.vectorize(self.names.index)(state.names[kind]) for state in self.species]

    @functools.cached_property
    def _bounds(self) -> dict[sp.Symbol, tuple[Formula, Formula, Formula]]:
        """For each unknown: the nearest value that is allowed, its natural size, and the size for its differences."""
        found: dict[sp.Symbol, tuple[Formula, Formula, Formula]] = {}
        for state in self.species:
            for average in state.terms.channel.averages:
                size = maximum(abs(argument(average.symbol)), *state.lengths)
                found[average.symbol] = argument(average.symbol), size, size
            for row, teacher in zip(state.terms.learnt, _roots(state.rho.diagonal()), strict=True):
                for average, length, uncertainty in zip(row, state.lengths, state.uncertainties, strict=True):
                    found[average.symbol] = argument(average.symbol), teacher * length, teacher * uncertainty
            lowest = [state.least_spread, state.least_chi, *(zeros(len(x)) for x in state.gaps)]
            for names, least, *sizes in zip(state.names.values(), lowest, state.sizes, state.fine_sizes, strict=True):
                coarse, fine = (np.outer(_roots(diagonal), _roots(diagonal)) for diagonal in sizes)
                for k, j in itertools.combinations_with_replacement(range(len(least)), 2):
                    allowed = maximum(argument(names[k, j]), least[k]) if j == k else argument(names[k, j])
                    found[names[k, j]] = allowed, STRETCH * coarse[k, j], fine[k, j]
        for column, size in zip(self.tilt_columns, self.tilt_sizes, strict=True):
            found[self.names[column]] = self.unknowns[column], STRETCH * size, size
        return found

    @property
    def tilt_sizes(self) -> list[Formula]:
        """For each break, about the distance to its neighbours."""
        ends = [*self.tilts, 1 / self.temperature]
        widths = [abs(after - before) for before, after in itertools.pairwise(ends)]
        return [1 / (1 / below + 1 / above) for below, above in itertools.pairwise(widths)]

    @property
    def sizes(self) -> list[Formula]:
        return [self._bounds[name][1] for name in self.names]

    @property
    def fine_sizes(self) -> list[Formula]:
        """Those over which the residuals are straight."""
        return [self._bounds[name][2] for name in self.names]

    @property
    def differences(self) -> list[Formula]:
        return [(DIFFERENCE if self.steps else _DIFFERENCE) * size for size in self.fine_sizes]

    @property
    def bounds(self) -> list[Operand]:
        """The nearest point that is allowed, the scales of Newton's steps, and the steps of the differences."""
        return [*(self._bounds[name][0] for name in self.names), *self.sizes, *self.differences]


def named(symbols: sp.MatrixBase, formulas: np.ndarray) -> dict[sp.Basic, Formula]:
    """The formula of each entry that is a symbol."""
    return {symbol: formula for symbol, formula in zip(symbols, formulas.ravel(), strict=True) if symbol.is_Symbol}
