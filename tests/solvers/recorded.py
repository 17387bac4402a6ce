"""A wide set of static calls, whose results are kept in `recorded.json` so that a change to the solvers shows.

`python -m tests.solvers.recorded` writes that file. Do so only for a value that is known to be wrong in it.
"""

import json
import time
import warnings
from pathlib import Path

import numpy as np
import sympy as sp

import replicatk as rk
from replicatk import N

FILE = Path(__file__).with_suffix(".json")

a, b, h = sp.symbols("a b h", real=True)
alpha = sp.Symbol("alpha", nonnegative=True)
s, sphere, three, binary = rk.Spins("s"), rk.SphericalSpins("s"), rk.Spins("s", (-1, 0, 1)), rk.Spins("s", (0, 1))
J, K3, K4 = rk.RandomMatrix("J", "symmetric"), rk.RandomTensor("K", 3), rk.RandomTensor("L", 4)
eta, frozen, sign = rk.RandomVector("eta"), rk.RandomVector("zeta", frozen=True), rk.RandomVector("tau", (-1, 1))


def patterns(potential, spins):
    xi = rk.Patterns("xi", alpha * N, condensed=0)
    return rk.Sum(potential(xi[xi.index()] @ spins / sp.sqrt(N)), xi.index())


def memory(count, values, power):
    xi = rk.Patterns("xi", count, values=values)
    return -N * sum(m**power for m in rk.overlap("m", xi, s)) / power


def pairs(spins):
    return -(spins @ J @ spins) / 2


RETRIEVAL = {"m[0]": 1}
# Each model, and the values of its parameters.
MODELS = {
    "SK": (lambda: pairs(s) - h * s.sum(), [{"h": 0}, {"h": 0.3}, {"h": 1e-4}]),
    "SK with a mean": (lambda: pairs(s) - a * s.sum() ** 2 / (2 * N) - h * s.sum(), [{"a": 1.4, "h": 0.02}]),
    "random fields": (lambda: rk.models.random_field_sk().expr, [{"J0": 1.5, "h": 0.1, "sigma": 0.4}]),
    "both kinds of field": (lambda: pairs(s) - a * eta @ s - b * frozen @ s, [{"a": 0.3, "b": 0.6}]),
    "signs and a frozen field": (lambda: pairs(s) - a * sign @ s - b * frozen @ s, [{"a": 0.7, "b": 0.5}]),
    "three states": (lambda: rk.models.ghatak_sherrington().expr, [{"D": 0.2, "h": 0}, {"D": 1.2, "h": 0.3}]),
    "lattice gas": (lambda: pairs(binary) + a * binary.sum(), [{"a": 0.1}]),
    "crystal field": (lambda: pairs(three) / 2 + a * eta @ three.map(lambda x: x**2) - three.sum(), [{"a": 0.4}]),
    "3-spin": (lambda: -K3(s) - h * s.sum(), [{"h": 0}, {"h": 0.4}]),
    "spherical 3-spin": (lambda: -K3(sphere) - h * sphere.sum(), [{"h": 0}, {"h": 0.5}]),
    "spherical 2 + 4": (lambda: pairs(sphere) - a * K4(sphere), [{"a": 0.2}]),
    "spherical ferromagnet": (
        lambda: pairs(sphere) - a * sphere.sum() ** 2 / N - b * eta @ sphere,
        [{"a": 1, "b": 0.2}],
    ),
    "soft sphere": (lambda: pairs(sphere) / 2 + sphere.map(lambda x: x**4 / 4 - x).sum(), [{}]),
    "Hopfield": (lambda: rk.models.hopfield().expr, [{"alpha": 0.03, "near": RETRIEVAL}, {"alpha": 0.3}]),
    "spherical Hopfield": (lambda: rk.models.spherical_hopfield().expr, [{"alpha": 0.02, "u": 3, "near": RETRIEVAL}]),
    "three patterns": (lambda: memory(3, (-1, 1), 2), [{}, {"near": {"m": [0.5, 0.5, 0.5]}}]),
    "Gaussian patterns": (lambda: memory(2, None, 2), [{}]),
    "ripples": (lambda: N * (sp.cos(15 * s.sum() / N) / 20 - (s.sum() / N) ** 3) - a * sign @ s, [{"a": 0.3}]),
    "perceptron": (lambda: rk.models.perceptron().expr, [{"alpha": 0.5, "kappa": 0.5}]),
    "binary perceptron": (lambda: rk.models.perceptron(spherical=False).expr, [{"alpha": 0.6, "kappa": 0}]),
    "shifted squares": (lambda: patterns(lambda u: (u - 1) ** 2 / 2, three) - three.sum() / 3, [{"alpha": 0.7}]),
    "smooth loss": (lambda: patterns(lambda u: sp.log(1 + sp.exp(-u)), sphere), [{"alpha": 4}]),
    "hinge": (lambda: patterns(lambda u: sp.Max(1 - u, 0), sphere), [{"alpha": 3}]),
}
SYMMETRIC = [(2.0, 0), (0.7, 0), (0.4, -1), (0.6, 0.3), (0.9, 2.5), (0.02, 0), (0.05, -0.5), (0, 0), (0, -1)]
ONE_STEP = [(0.35, 0), (0.5, -0.4), (0, 0)]
# These have no quadrature inside another.
STEPPED = [*list(MODELS)[:7], "3-spin", "spherical 3-spin", "spherical 2 + 4", "spherical ferromagnet", "Hopfield"]
LINES = [
    ("SK", 0, "replicon", "T", (0.1, 1.5), {"h": 0.4, "n": -0.5}),
    ("SK", 0, "first_order", "T", (0.9, 1.3), {"h": 0, "n": 3}),
    ("SK", 0, "continuous", "T", (0.5, 1.7), {"h": 0, "n": 1.5}),
    ("SK", 0, "zero_entropy", "T", (0.05, 1), {"h": 0.1}),
    ("SK with a mean", 0, "continuous", "a", (0.8, 2), {"h": 0, "T": 0.6}),
    ("three states", 0, "first_order", "D", (0.5, 1.3), {"h": 0, "T": 0.2}),
    ("Hopfield", 0, "spinodal", "alpha", (0.01, 0.3), {"T": 0.3, "near": RETRIEVAL}),
    ("Hopfield", 0, "spinodal", "alpha", (0.1, 0.3), {"T": 0, "near": RETRIEVAL}),
    ("Hopfield", 0, "first_order", "alpha", (0.01, 0.1), {"T": 0.2, "near": RETRIEVAL}),
    ("3-spin", None, "static", "T", (0.3, 0.9), {"h": 0.1}),
    ("3-spin", None, "dynamic", "T", (0.3, 0.9), {"h": 0}),
    ("3-spin", None, "gardner", "T", (0.15, 0.5), {"h": 0}),
    ("spherical 3-spin", None, "static", "T", (0.3, 0.9), {"h": 0}),
    ("perceptron", None, "capacity", "alpha", (0.3, 3), {"kappa": 0.5}),
    ("binary perceptron", None, "capacity", "alpha", (0.5, 1.2), {"kappa": 0}),
]


def _solved(model, steps, arguments):
    return lambda: rk.solve(_ansatz(model, steps), **arguments)


_hamiltonians = {}


def _ansatz(model, steps):
    if model not in _hamiltonians:
        _hamiltonians[model] = rk.Hamiltonian(MODELS[model][0]())
    return _hamiltonians[model] if steps is None else rk.replicate(_hamiltonians[model]).ansatz(steps)


def calls():
    """Each call by its name."""
    found = {}
    for model, (_, settings) in MODELS.items():
        jobs = [(0, point) for point in SYMMETRIC]
        if model in STEPPED:
            jobs += [*((1, point) for point in ONE_STEP), (None, (0.55, 0))]
        for setting in settings:
            for steps, (T, n) in jobs:
                arguments = {"T": T, "n": n, **setting}
                found[f"{model}, {steps} steps, {arguments}"] = _solved(model, steps, arguments)
    for model, steps, kind, vary, between, others in LINES:
        found[f"{model}, {steps} steps, {kind}, {others}"] = lambda m=model, k=steps, x=(kind, vary, between, others): (
            rk.transition(_ansatz(m, k), x[0], vary=x[1], between=x[2], **x[3])
        )
    return found


def outcome(call):
    """The kind of the solution and its numbers, each with its error; or the class of the refusal."""
    try:
        solution = call()
    except rk.ReplicatkError as error:
        return {"kind": type(error).__name__}
    numbers = {
        name: [np.ravel(value).tolist(), float(f"{np.max(solution.errors[name], initial=0):.1e}")]
        for name, value in solution.values.items()
    }
    return {"kind": solution.kind, "parameters": dict(solution.parameters), "numbers": numbers}


if __name__ == "__main__":
    warnings.simplefilter("ignore")
    lines = []
    for name, call in calls().items():
        start = time.process_time()
        lines.append(f"{json.dumps(name)}: {json.dumps(found := outcome(call), separators=(',', ':'))}")
        print(f"{time.process_time() - start:6.2f} s  {name}: {found['kind']}", flush=True)
        FILE.write_text("{\n" + ",\n".join(lines) + "\n}\n")
