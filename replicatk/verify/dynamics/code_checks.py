"""What both kinds of dynamics have: kernels that became variables, and generated code on each backend."""

import functools
import math

import numpy as np
import sympy as sp
import xarray as xr
from scipy.integrate import solve_ivp

from replicatk.codegen.generate import generate
from replicatk.language.hidden import Neuron
from replicatk.language.memory import Delayed
from replicatk.language.symbols import Disorder, SpinSymbol, declared, t
from replicatk.language.vectors import NonScalar, vector_of
from replicatk.semantics.model import Dynamics
from replicatk.semantics.spin_dynamics import SpinDynamics
from replicatk.simulation.simulate import simulate
from replicatk.verify.dynamics.motion import ExplicitMotion, for_each_neuron
from replicatk.verify.evaluation.arithmetic import FLOATS
from replicatk.verify.evaluation.explicit import Explicit
from replicatk.verify.subject import NotApplicable, Subject

# Hidden variables are run to these relative and absolute errors, and then agree with quadratures to the tolerance.
_RTOL, _ATOL, _KERNEL_TOLERANCE = 1e-12, 1e-13, 1e-9
# What the order of a sum changes in doubles: in one rate, and after a short run.
_RATE_TOLERANCE, _RUN_TOLERANCE = 1e-10, 1e-9
# The N of a short run.
_SITES = 11


def kernels(subject: Subject[Dynamics | SpinDynamics]) -> str:
    """The variables that stand for the kernels are run along a past that is known, from an empty history."""
    model, system = subject.model, subject.model.system
    if not sp.Tuple(*model.written).has(Delayed):
        raise NotApplicable("there is no `rk.delayed`")
    if any(x.symbol.is_automatic for memory in system.memories for x in system.recalled(memory.signal).atoms(Neuron)):
        raise NotApplicable("a history holds an exponential memory, whose own past is not kept here")
    now = subject.example(4, 3, FLOATS)
    now = now.changed({t: math.floor(now[t]) if now.is_discrete else now[t]})
    automatic = [(x, system.recalled(rate)) for x, rate in system.hidden if x.symbol.is_automatic]
    shapes = {x.symbol: np.shape(now[x.symbol]) for x, _ in automatic}
    cuts = np.cumsum([math.prod(shape) for shape in shapes.values()])

    def placed(explicit: Explicit, y: np.ndarray) -> Explicit:
        return explicit.changed(
            {x: part.reshape(shapes[x]) for x, part in zip(shapes, np.split(y, cuts), strict=False)}
        )

    def rate(time: float, y: np.ndarray, lag: int) -> np.ndarray:
        then = placed(now.earlier(lag).changed({t: time}), y)
        return np.concatenate([np.ravel(for_each_neuron(then, x, value)) for x, value in automatic])

    y = np.zeros(cuts[-1] if automatic else 0)
    for lag in reversed(range(math.ceil(now[t]) if automatic else 0)):
        end = now[t] - lag
        if now.is_discrete:
            y = rate(end - 1, y, lag + 1)
        else:
            y = solve_ivp(rate, (max(end - 1, 0), end), y, "DOP853", args=(lag,), rtol=_RTOL, atol=_ATOL).y[:, -1]
    written, realised = ExplicitMotion.written(model), ExplicitMotion.realised(model)
    now = written.with_multipliers(placed(now, y))
    for key, expr in written.rates.items():
        evaluated = functools.partial(for_each_neuron, now, key) if isinstance(key, Neuron) else now.vector
        subject.agree(
            f"the rate of {key}", evaluated(system.recalled(realised.rates[key])), evaluated(expr), _KERNEL_TOLERANCE
        )
    return f"{len(automatic)} hidden variables and {len(system.memories)} histories against quadratures over a past"


def backend(name: str, subject: Subject[Dynamics | SpinDynamics]) -> str:
    model = subject.model
    if model.system.memories:
        return _same_trajectory(name, subject)
    code, motion = generate(model, name), ExplicitMotion.realised(model)
    keys = [x.symbol if isinstance(x, Neuron) else x.component.base for x in code.variables]
    for size, count in ((2, 1), (3, 2), (11, 5)):
        point = subject.example(size, count)
        drift = motion.drift(point)
        y, expected = (np.concatenate([FLOATS.number(np.ravel(x[key])) for key in keys]) for x in (point, drift))
        disorder = subject.disorder(point, declared(Disorder, *model.written))
        params = subject.parameters(*model.written)
        rates = code.bind(disorder=disorder, N=point.sites, params=params)(float(point[t]), y)
        subject.agree(f"the rate on {name}", np.array(rates.tolist()), expected, _RATE_TOLERANCE)
    return "the generated rates against the explicit drift at N = 2, 3 and 11"


def _same_trajectory(name: str, subject: Subject[Dynamics | SpinDynamics]) -> str:
    """Rates with a history cannot be called, so a short run stands in for them."""
    if name == "numpy":
        raise NotApplicable("rates with a history cannot be called. The other backends' runs are compared with its")
    model, point = subject.model, subject.example(_SITES, 3, FLOATS)
    start: dict[NonScalar | str, np.ndarray] = {}
    states = ExplicitMotion.written(model).states
    for state in states:
        vector = point[state]
        if not isinstance(state, SpinSymbol):
            vector = vector * np.sqrt(_SITES / (vector @ vector))
        start[vector_of(state)] = vector
    # Two updates of spins, or ten steps of a continuous state.
    times, step = ([1.0, 2.0], None) if model.system.update else ([0.05], 0.005)

    def run_on(backend: str) -> xr.Dataset:
        return simulate(
            model,
            backend=backend,
            initial=start,
            observe={f"probe{k}": vector_of(state).sum() / _SITES for k, state in enumerate(states)},
            rng=0,
            t=times,
            dt=step,
            disorder=subject.disorder(point, declared(Disorder, *model.written)),
            N=point.sites,
            params=subject.parameters(*model.written),
        )

    first, second = run_on(name), run_on("numpy")
    for variable in first.data_vars:
        subject.agree(
            f"{variable} on {name}, beside NumPy,", first[variable].values, second[variable].values, _RUN_TOLERANCE
        )
    return "a short run against the same run on NumPy"
