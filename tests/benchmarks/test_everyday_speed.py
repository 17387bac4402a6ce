"""The default methods on models from outside the two papers, and the theory of Du's models, beside their peers.

Each peer gets the loosest power of 10 as its tolerance that meets the error, which a user could not know beforehand.
"""

import time
import tracemalloc

import numpy as np
import pytest
from scipy.integrate import solve_ivp

import replicatk as rk
from tests.benchmarks import everyday_models
from tests.benchmarks.everyday_models import SIZES, x
from tests.benchmarks.peers import FIGURE_1, race, table

pytestmark = pytest.mark.benchmark


def tuned(solve, exact, error):
    """A call of `solve` at the loosest tolerance that keeps it within this error."""
    digits = next(digits for digits in range(3, 14) if abs(solve(10.0**-digits) - exact).max() < error)
    return lambda: solve(10.0**-digits)


def tsit5(jax, diffrax, case, times):
    term = diffrax.ODETerm(lambda t, y, data: case.rates(jax.numpy, t, y, data))
    outputs = diffrax.SaveAt(ts=times, fn=lambda t, y, data: case.overlaps(y, data))
    start, data = jax.device_put((case.start, case.data))

    @jax.jit
    def solve(start, data, tol):
        options = {"stepsize_controller": diffrax.PIDController(tol, tol), "saveat": outputs, "max_steps": 10**5}
        return diffrax.diffeqsolve(term, diffrax.Tsit5(), 0, case.end, None, start, data, **options).ys

    return lambda tol: np.asarray(solve(start, data, tol))


@pytest.mark.parametrize(("make", "size"), [(make, size) for make in SIZES for size in SIZES[make]])
def test_the_default_simulation(make, size, jax_cpu, diffrax, rounds, report):
    if not rounds and size != SIZES[make][0]:
        pytest.skip("the answers are compared at the smallest size")
    case = make(np.random.default_rng(0), size)
    times, observe = np.linspace(0, case.end, 101), {"m": rk.overlap("m", next(iter(case.keywords["disorder"])), x)}

    def scipy(method):
        arguments = (lambda t, y: case.rates(np, t, y, case.data), (0, case.end), case.start, method, times)
        return lambda tol: case.overlaps(solve_ivp(*arguments, rtol=tol, atol=tol).y, case.data).T

    # The methods with a Jacobian would take minutes at the larger sizes.
    methods = ["LSODA", "BDF"] if case.is_stiff else ["DOP853", "RK45", *(["LSODA"] if size <= 1000 else [])]
    exact = scipy(methods[0])(1e-11)
    runs = {"replicatk": lambda: rk.simulate(case.model, t=times, observe=observe, **case.keywords)["m"].values[0]}
    runs |= {f"SciPy {method}": tuned(scipy(method), exact, 1e-4) for method in methods}
    if not case.is_stiff:
        runs["diffrax Tsit5"] = tuned(tsit5(jax_cpu, diffrax, case, times), exact, 1e-4)
    answers, seconds = race(runs, rounds)
    error = abs(answers["replicatk"] - exact).max()
    assert error < 1e-4
    report(table(f"{make.__name__}, N = {size}: an error of {error:.0e}, and 1e-4 for the peers", seconds, "ms", 1e3))


@pytest.mark.parametrize("size", [100, 1000])
@pytest.mark.parametrize("make", [everyday_models.driven_soft_spins, everyday_models.tanh_network])
def test_the_default_noisy_simulation(make, size, jax_cpu, rounds, report):
    """The peers take Heun's steps too, and as many of them."""
    jax, temperature = jax_cpu, 0.05
    case = make(np.random.default_rng(0), size, temperature)

    def own():
        return rk.simulate(case.model, t=[case.end], rng=0, observe={"x": x}, **case.keywords)

    steps = own().attrs["steps"]
    dt, rng = case.end / steps, np.random.default_rng(0)

    def heun(xp, step, y, normals, data):
        kick, slope = (2 * temperature * dt) ** 0.5 * normals, case.rates(xp, step * dt, y, data)
        return y + kick + dt * (slope + case.rates(xp, (step + 1) * dt, y + dt * slope + kick, data)) / 2

    def by_hand(y=case.start):
        for step in range(steps):
            y = heun(np, step, y, rng.standard_normal(size), case.data)
        return y

    @jax.jit
    def scan(y, data):
        noise = jax.numpy.arange(steps), jax.random.normal(jax.random.key(0), (steps, size), np.float32)
        return jax.lax.scan(lambda y, drawn: (heun(jax.numpy, drawn[0], y, drawn[1], data), None), y, noise)[0]

    on_device = jax.device_put((case.start, case.data))
    runs = {"replicatk": lambda: own()["x"].values, "NumPy": by_hand, "JAX scan": lambda: np.asarray(scan(*on_device))}
    answers, seconds = race(runs, rounds)
    for answer in answers.values():
        assert answer.std() == pytest.approx(answers["NumPy"].std(), rel=4 / np.sqrt(size))
    report(table(f"{make.__name__} under noise, N = {size}, {steps} steps", seconds, "ms", 1e3))


def chain_rates(_, flat, a=2):
    """Du's transverse force at N = ∞, in the Lanczos basis of each of 10 patterns."""
    c = flat.reshape(-1, 10)
    force = np.roll(c[0] ** 3, 1)
    rates = c.copy()
    rates[1:] += a * c[:-1]
    rates[:-1] -= a * c[1:]
    rates *= -force @ (c[0] + a * c[1])
    rates[0] += force
    rates[1] += a * force
    return rates.ravel()


def hidden_rates(_, flat):
    """Du's hidden neurons at N = ∞."""
    m, hidden = flat[:10], flat[10:]
    weights = m + 2 * m**3 + np.roll(hidden * (1 + hidden**2), 1)
    return np.concatenate([weights - (FIGURE_1["T"] + m @ weights) * m, (m - hidden) / 2])


@pytest.mark.parametrize("end", [10, 100])
@pytest.mark.parametrize("name", ["transverse_force", "hidden_neurons"])
def test_the_theory(name, end, rounds, report):
    """The chain by hand has the fewest sites that meet the error."""
    (model, initial, _), times = getattr(rk.models, name)(10), np.linspace(0, end, 101)
    rates, parameters = (hidden_rates, FIGURE_1) if name == "hidden_neurons" else (chain_rates, {"a": 2, "u": 2})

    def scipy(method, sites):
        arguments = (rates, (0, end), np.eye(10 * sites)[0], method, times)
        return lambda tol: solve_ivp(*arguments, rtol=tol, atol=tol).y[:10].T

    counts = [2] if name == "hidden_neurons" else range(8, 81, 4)
    exact = scipy("DOP853", counts[-1])(1e-13)
    sites = next(sites for sites in counts if abs(scipy("DOP853", sites)(1e-12) - exact).max() < 5e-9)
    runs = {"replicatk": lambda: rk.evolve(model, t=times, initial=initial, **parameters)["m"].values}
    runs |= {f"SciPy {method}": tuned(scipy(method, sites), exact, 1e-8) for method in ("DOP853", "LSODA")}
    answers, seconds = race(runs, rounds)
    np.testing.assert_allclose(answers["replicatk"], exact, rtol=0, atol=1e-8)
    report(table(f"rk.evolve of {name} to t = {end}, error under 1e-8. Target: 2×", seconds, "ms", 1e3))


@pytest.mark.parametrize("verb", [rk.simulate, rk.evolve])
def test_a_million_output_times(verb, report):
    model, initial, _ = rk.models.transverse_force()
    options = {"initial": initial, "a": 2, "u": 2} | ({"N": 100, "rng": 0} if verb is rk.simulate else {})
    few = verb(model, t=[0, 100], **options)["m"]
    tracemalloc.start()
    begun, result = time.process_time(), verb(model, t=np.linspace(0, 100, 10**6), **options)
    seconds, peak = time.process_time() - begun, tracemalloc.get_traced_memory()[1]
    tracemalloc.stop()
    np.testing.assert_allclose(result["m"].isel(t=-1), few.isel(t=-1), atol=1e-4)
    report(f"\nrk.{verb.__name__}, 10⁶ outputs: {seconds:.2f} s, and {peak / result.nbytes:.1f} times their memory")
