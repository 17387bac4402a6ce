"""The growth of small volumes in samples, from tangent vectors that their own equations keep orthonormal.

With the linearised rate D, the vectors move as δ_k′ = D δ_k − Σ_(j ≤ k) L_jk δ_j. Any such L leaves the span of the
first k as it would be, so L_kk is the rate at which the k-th direction grows. Here L makes each δ_j·δ_k relax to that
of an orthonormal frame. So a sample is one plain run.
"""

import functools
from dataclasses import replace

import numpy as np
import sympy as sp

from replicatk.codegen.flow import Flow, cut
from replicatk.codegen.schemes.fixed import Stream
from replicatk.codegen.schemes.integration import Effort, without_noise
from replicatk.codegen.schemes.launching import Task
from replicatk.codegen.schemes.trajectory import Trajectory, stacked
from replicatk.errors import InvalidInput, TooLarge, UnsupportedModel
from replicatk.language import algebra, words
from replicatk.language.hidden import Neuron
from replicatk.language.nodes import Component
from replicatk.language.sums import PatternSum
from replicatk.language.symbols import HiddenSymbol, N
from replicatk.language.text import unused_name
from replicatk.runtime.memory import within_memory
from replicatk.semantics.model import Dynamics, MotionModel
from replicatk.semantics.names import names_in
from replicatk.semantics.observables import Observable
from replicatk.semantics.parameters import pattern_count
from replicatk.semantics.plan import Plan
from replicatk.semantics.run import PreparedRun
from replicatk.semantics.tangent import Tangent
from replicatk.simulation.disorder import check_drawable
from replicatk.simulation.samples import SimulatedSamples
from replicatk.simulation.stepping import Stepping

# The generated code has an inner product for each two tangent vectors.
MAX_COUNT = 16
# The frame relaxes this many times within a run, which keeps the errors of the steps from adding up.
_RELAXATIONS = 100
_EFFORT = Effort(tolerance=1e-6, reach=1.0)


class _Frame(MotionModel):
    """A model with its tangent vectors, and the `growth` of each as a hidden variable."""

    def __init__(self, model: Dynamics, count: int) -> None:
        tangent = Tangent(model, count)
        (vectors, hidden, temperatures), own = tangent.as_written, model.as_written
        vectors, hidden, taken = dict(vectors), dict(hidden), names_in(*tangent.written) | set(map(str, model.labels))
        self.relaxation = sp.Symbol(unused_name(["relaxation"], taken), positive=True)
        self.states = [[partners[state] for state in own[0]] for partners in tangent.partners]
        self.neurons = [[x.xreplace(partners) for x in own[1]] for partners in tangent.partners]
        self.growth = [Neuron(HiddenSymbol(unused_name([f"growth_{k}"], taken), sp.Tuple(), 0)) for k in range(count)]
        frame = [[*(Component(words.EMPTY, s) for s in self.states[k]), *self.neurons[k]] for k in range(count)]
        moved = [
            [*map(vectors.__getitem__, self.states[k]), *map(hidden.__getitem__, self.neurons[k])] for k in range(count)
        ]

        def dot(first: list[sp.Expr], second: list[sp.Expr]) -> sp.Expr:
            pairs = zip(first, second, strict=True)
            return sp.Add(
                *(PatternSum(x * y, *x.positions) if isinstance(x, Neuron) else algebra.dot(x, y) / N for x, y in pairs)
            )

        norms = [dot(vector, vector) for vector in frame]
        rates = [dot(frame[k], moved[k]) / norms[k] + self.relaxation * (norms[k] - 1) / 2 for k in range(count)]
        for k in range(count):
            weights = []
            for j in range(k):
                # An angle must be restored faster than one vector turns towards the other.
                restoring = sp.sqrt(self.relaxation**2 + (rates[j] - rates[k]) ** 2) - rates[j] - rates[k]
                turning = dot(frame[j], moved[k]) + dot(frame[k], moved[j])
                weights.append((turning + restoring * dot(frame[j], frame[k])) / norms[j])
            for place, part in enumerate([*self.states[k], *self.neurons[k]]):
                pull = sp.Add(*(weight * frame[j][place] for j, weight in enumerate([*weights, rates[k]])))
                (hidden if isinstance(part, Neuron) else vectors)[part] = moved[k][place] - pull
            # A multiplier makes the radius neutral, but no trajectory can differ along it. Noise turns the radius.
            for state in model.system.spheres:
                radius, partner = Component(words.EMPTY, state), tangent.partners[k][state]
                decay = self.relaxation + temperatures.get(state, 0) - rates[k]
                vectors[partner] -= decay * algebra.dot(radius, Component(words.EMPTY, partner)) / N * radius
        super().__init__(vectors, hidden | dict(zip(self.growth, rates, strict=True)), temperatures)


@functools.lru_cache(maxsize=16)
def _frame_of(model: Dynamics, count: int) -> _Frame:
    return _Frame(model.with_hidden(), count)


@functools.lru_cache(maxsize=16)
def _with_frame(plan: Plan, frame: _Frame) -> Plan:
    """The tangent vectors get their start from `_FrameStepping`."""
    return replace(
        plan,
        model=frame,
        written=(*plan.written, *frame.written),
        start={state: plan.start.get(state, sp.S.Zero) for state in frame.system.states},
        recorded={x.symbol.name: Observable(x) for x in frame.growth},
    )


class _FrameStepping(Stepping):
    def integrated(self, flow: Flow, y: np.ndarray, stream: Stream) -> Task[Trajectory]:
        """From random tangent vectors, at right angles to each other and to the radius of each sphere."""
        frame, system, y = self.run.model, self.run.system, np.array(flow.backend.to_host(y))
        assert isinstance(frame, _Frame)
        parts = dict(zip([*system.states, *system.scalar_variables], cut(y, flow.shapes), strict=True))
        rng, root, earlier = np.random.default_rng(0), np.sqrt(self.run.values[N]), list[np.ndarray]()
        for states, neurons in zip(frame.states, frame.neurons, strict=True):
            own = [rng.normal(size=parts[key].shape) for key in [*states, *neurons]]
            for state, entries in zip(system.states, own[: len(states)], strict=False):
                if state in system.spheres:
                    entries -= parts[state] * (parts[state] @ entries) / root**2
            vector = np.concatenate([np.ravel(entries) for entries in own])
            for other in earlier:
                vector -= other * (other @ vector)
            earlier.append(vector / np.linalg.norm(vector))
            for key, entries in zip([*states, *neurons], cut(earlier[-1], list(map(np.shape, own))), strict=True):
                parts[key][...] = entries if isinstance(key, Neuron) else root * entries
        return super().integrated(flow, flow.xp.asarray(y), stream)

    def _within_tolerance(self, flow: Flow, y: np.ndarray) -> Task[Trajectory]:
        """An exponent is a mean over a typical trajectory, so no second run has to repeat the first."""
        return without_noise(flow, y, self.run.times, _EFFORT)


def growth_of_samples(
    run: PreparedRun, count: int, samples: int, seed: int, backend: str, threads: int | None, progress: bool | None
) -> np.ndarray:
    """For each sample and each of the run's times, the logarithm of the growth of `count` orthogonal directions."""
    if not isinstance(run.model, Dynamics):
        raise UnsupportedModel(
            "samples of discrete spins have no Lyapunov exponents, because two cannot differ by little. Leave `N` "
            "and `disorder` out for those of their overlaps."
        )
    for memory in run.model.system.memories:
        raise UnsupportedModel(
            f"the kernel `{memory.kernel}` makes the whole history a part of the state, and its tangent vectors are "
            "not kept. Use a sum of polynomials times exponentials."
        )
    if count > MAX_COUNT:
        raise TooLarge(f"samples give at most {MAX_COUNT} exponents. Use a smaller `count`.")
    system = run.model.system
    shapes = [tuple(pattern_count(x, run.values) for x in neuron.symbol.periods) for neuron, _ in system.hidden]
    scalars = sum(int(np.prod(shape)) for shape in shapes)
    if count > (most := len(system.states) * int(run.values[N]) - len(system.spheres) + scalars):
        raise InvalidInput(f"a sample has {most} free variables, and so many exponents. `count` cannot be {count}.")
    frame = _frame_of(run.model, count)
    values = {**run.values, frame.relaxation: _RELAXATIONS / run.times[-1]}
    run = replace(run, plan=_with_frame(run.plan, frame), values=values)
    drawn = [symbol for symbol in run.disorder if symbol not in run.arrays]
    check_drawable(drawn, run.values, False, copies=1, states=len(run.system.states))
    stepping = _FrameStepping(run, "adaptive", None, None, "float64")
    with within_memory("these samples", "Use a smaller N, `count` or `threads`."):
        runs = SimulatedSamples(stepping, stepping.kernel(run.system, backend), seed, tridiagonal=False)
        done = runs.run_all(samples, backend, threads, progress)
    if failure := done[-1].failure:
        failure.args = (f"in sample {len(done) - 1}, {failure}",)
        raise failure
    return np.delete(np.stack(stacked(done), axis=-1), run.probes, axis=1)
