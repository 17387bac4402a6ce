"""What both kinds of dynamics have: kernels that became variables, and generated code on each backend."""

import functools
import math
from typing import Any

import numpy as np
import sympy as sp
from scipy.integrate import solve_ivp

from replicatk.codegen.generate import generate
from replicatk.language.hidden import Neuron
from replicatk.language.memory import Delayed
from replicatk.language.symbols import Disorder, SpinSymbol, declared, t
from replicatk.language.vectors import vector_of
from replicatk.simulation.simulate import simulate
from replicatk.verify.dynamics.motion import ExplicitMotion, layer
from replicatk.verify.evaluation.arithmetic import FLOATS
from replicatk.verify.evaluation.explicit import Explicit
from replicatk.verify.subject import NotApplicable, Subject


def kernels(subject: Subject) -> str:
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
        return np.concatenate([np.ravel(layer(then, x, value)) for x, value in automatic])

    y = np.zeros(cuts[-1] if automatic else 0)
    for lag in reversed(range(math.ceil(now[t]) if automatic else 0)):
        end = now[t] - lag
        if now.is_discrete:
            y = rate(end - 1, y, lag + 1)
        else:
            y = solve_ivp(rate, (max(end - 1, 0), end), y, "DOP853", args=(lag,), rtol=1e-12, atol=1e-13).y[:, -1]
    written, realised = ExplicitMotion.written(model), ExplicitMotion.realised(model)
    now = written.held(placed(now, y))
    for key, expr in written.rates.items():
        evaluated = functools.partial(layer, now, key) if isinstance(key, Neuron) else now.vector
        subject.agree(f"the rate of {key}", evaluated(system.recalled(realised.rates[key])), evaluated(expr), 1e-9)
    return f"{len(automatic)} hidden variables and {len(system.memories)} histories against quadratures over a past"


def _arguments(subject: Subject, point: Explicit) -> dict[str, Any]:
    written = subject.model.written
    disorder = subject.disorder(point, declared(Disorder, *written))
    return {"disorder": disorder, "N": point.sites, "params": subject.parameters(*written)}


def backend(name: str, subject: Subject) -> str:
    model = subject.model
    if model.system.memories:
        return _same_trajectory(name, subject)
    code, motion = generate(model, name), ExplicitMotion.realised(model)
    keys = [x.symbol if isinstance(x, Neuron) else x.component.base for x in code.variables]
    for size, count in ((2, 1), (3, 2), (11, 5)):
        point = subject.example(size, count)
        drift = motion.drift(point)
        y, expected = (np.concatenate([FLOATS.number(np.ravel(x[key])) for key in keys]) for x in (point, drift))
        rates = code.bind(**_arguments(subject, point))(float(point[t]), y)
        subject.agree(f"the rate on {name}", np.array(rates.tolist()), expected, 1e-10)
    return "the generated rates against the explicit drift at N = 2, 3 and 11"


def _same_trajectory(name: str, subject: Subject) -> str:
    """Rates with a history cannot be called, so a short run stands in for them."""
    if name == "numpy":
        raise NotApplicable("rates with a history cannot be called. The other backends' runs are compared with its")
    point, motion = subject.example(11, 3, FLOATS), ExplicitMotion.written(subject.model)
    start: dict[Any, Any] = {}
    for state in motion.states:
        vector = point[state]
        start[vector_of(state)] = vector if isinstance(state, SpinSymbol) else vector * np.sqrt(11 / (vector @ vector))
    probes = {f"probe{k}": vector.sum() / 11 for k, vector in enumerate(start)}
    steps = {"t": [1, 2]} if subject.model.system.update else {"t": [0.05], "dt": 0.005}
    run = {"initial": start, "observe": probes, "rng": 0, **steps, **_arguments(subject, point)}
    first, second = (simulate(subject.model, backend=x, **run) for x in (name, "numpy"))
    for variable in first.data_vars:
        subject.agree(f"{variable} on {name}, beside NumPy,", first[variable].values, second[variable].values, 1e-9)
    return "a short run against the same run on NumPy"
