"""The flow or the map of discrete spins at N = ∞, as a problem to integrate."""

import functools
from collections.abc import Mapping, Sequence
from typing import NamedTuple

import numpy as np
import sympy as sp

from replicatk.codegen.backends import BackendArray
from replicatk.codegen.flow import Flow, evaluate
from replicatk.codegen.kernel import adaptive_kernel, kernel_for
from replicatk.codegen.schemes.fixed import FixedStep, Stream
from replicatk.codegen.schemes.weighting import with_present_weights
from replicatk.codegen.start import on_values, starting_scalars
from replicatk.dynamics.site_averages import MAX_SITES, WEIGHT, enumerated
from replicatk.dynamics.spin_flow import SpinFlow
from replicatk.errors import TooLarge, UnsupportedModel
from replicatk.language.indices import Index
from replicatk.language.symbols import N, declared
from replicatk.semantics.laws import outcomes_at
from replicatk.semantics.observables import Observable
from replicatk.semantics.plan import Plan
from replicatk.semantics.run import PreparedRun
from replicatk.semantics.spin_dynamics import SpinDynamics
from replicatk.semantics.system import Pairs
from replicatk.solvers.trajectory.problem import Instance, TrajectoryProblem, has_jump

# Far above rounding and far below any tolerance: it stands for the fluctuations that decide a tie.
_TIE_BREAKER = 1e-13
# Each iteration moves a variable by up to two roundings, so that two runs part where rounding matters.
_ROUNDING = 4e-16
# A smaller share of the sites is what rounding leaves of none.
_NO_SHARE = 1e-12
# Under Gaussian entries the depth is the number of intervals of their quadrature.
_DEPTHS = [2**k for k in range(5, 18)]


class Iteration(FixedStep):
    """A map. Before each step its variables move by `nudge`, and by a share that stands for rounding."""

    def __init__(self, flow: Flow, y: BackendArray, end: float, nudge: float, side: int) -> None:
        super().__init__(flow, y, 1.0, end, Stream(), "before")
        self._nudge, self._side, self._rng = nudge, side, np.random.default_rng(0)

    def _chunk(self) -> int:
        return 1

    def _run(self, count: int) -> None:
        signs = self.flow.xp.asarray(self._side * self._rng.uniform(-1, 1, self.flow.size))
        self.buffers["y"] = self.y + signs * (self._nudge + _ROUNDING * self.y)
        super()._run(count)


class _SpinEquations(NamedTuple):
    theory: SpinFlow
    # In the variables of the theory's system.
    observables: tuple[Observable, ...]
    # See `SpinFlow.undecided` and `SpinFlow.at_start`.
    undecided: list[sp.Expr]
    starting_overlaps: list[sp.Expr]
    starting_spins: list[sp.Expr]


@functools.lru_cache(maxsize=16)
def _derived(plan: Plan, model: SpinDynamics, prior: Pairs) -> _SpinEquations:
    theory = SpinFlow(model, plan.system, [observable.expr for observable in plan.observables.values()], prior)
    observed = tuple(o.rewritten(theory.coded(theory.limit(o.expr))) for o in plan.observables.values())
    return _SpinEquations(theory, observed, theory.undecided(), *theory.at_start(plan.start[model.spins]))


def check_decided(shares: Sequence[sp.Expr], values: Mapping[sp.Symbol, float]) -> None:
    if not shares:
        return
    arrays = enumerated(shares, values, 1)
    observables = [Observable(share, tuple(declared(Index, share))) for share in shares]
    if any((found > _NO_SHARE).any() for found in evaluate(observables, {**values, N: len(arrays[WEIGHT])}, arrays)):
        raise UnsupportedModel(
            "at T = 0 the field vanishes on a share of the sites, except for terms that fall with 1/N. Those decide "
            "the spins there, and the limit loses them. Drop them, take T > 0, or use rk.simulate()."
        )


def spin_problem(run: PreparedRun, model: SpinDynamics, backend: str) -> TrajectoryProblem:
    theory, observed, undecided, overlaps, spins = _derived(run.plan, model, outcomes_at(model.spins, run.values))
    system = theory.system
    if system.update:
        kernel = kernel_for(system, observed, backend, "float64", "map")
    else:
        kernel = adaptive_kernel(system, observed, backend)
    values = with_present_weights(system.memories, run.values)
    check_decided(undecided, values)

    arrays = enumerated([*overlaps, *spins], values, 1)
    at_start = {**values, N: len(arrays[WEIGHT])}
    for vector in evaluate([Observable(x, is_vector=True) for x in spins], at_start, arrays):
        on_values(vector, model.spins, values)
    start = dict(zip(system.scalar_variables, overlaps, strict=False))
    parts = starting_scalars(system, start, at_start, arrays)

    def at_depth(nodes: int) -> Instance:
        sites = theory.own_arrays(values, nodes + 1)
        flow = Flow(kernel, {**values, N: len(sites[WEIGHT])}, sites)
        return Instance(flow, flow.pack(parts))

    combinations = theory.combinations(values)
    depths = [depth for depth in _DEPTHS if combinations * depth <= 4 * MAX_SITES]
    if theory.needs_quadrature and len(depths) < 2:
        raise TooLarge("with Gaussian entries too, the average over a site is too long. Use fewer listed patterns.")
    may_tie = any(map(has_jump, [*system.scalars, *(o.expr for o in observed)]))
    nudge = _TIE_BREAKER if may_tie else 0.0
    method = f"overlap {'map' if system.update else 'flow'} at N = ∞"
    return TrajectoryProblem(
        method, depths if theory.needs_quadrature else [0], at_depth, nudge, Iteration if system.update else None
    )
