"""Du's two models as their users would write them by hand, and a way to time such runs against one another."""

import time

import numpy as np

FIGURE_1 = {"lam": 1, "tau": 2, "u0": 2, "T": 0.1}


def figure_1_rates(xp, xi, s, x):
    """For one sample, or for a batch along the first axis."""
    size = s.shape[-1]
    m = (xi @ s[..., None])[..., 0] / size
    weights = m + 2 * m * m * m + xp.roll(x * (1 + x * x), 1, axis=-1)
    multiplier = FIGURE_1["T"] + (m * weights).sum(axis=-1, keepdims=True)
    return (weights[..., None, :] @ xi)[..., 0, :] - multiplier * s, (m - x) / 2


def figure_1_step(xp, xi, s, x, noise, dt):
    """Euler-Maruyama, and back onto the sphere."""
    ds, dx = figure_1_rates(xp, xi, s, x)
    s = s + dt * ds + (2 * FIGURE_1["T"] * dt) ** 0.5 * noise
    return s / xp.sqrt((s * s).mean(axis=-1, keepdims=True)), x + dt * dx


def figure_1_loop(xp, xi, dt, steps, noise):
    s, x = xi[..., 0, :], xp.zeros(xi.shape[:-1])
    for step in range(steps):
        s, x = figure_1_step(xp, xi, s, x, noise(step), dt)
    return s


def figure_1_scan(jax, dt, blocks, noise):
    """`noise(k)` gives the k-th block of steps its noise. JAX draws that faster in bulk than step by step."""

    def run(xi):
        def step(state, normals):
            return figure_1_step(jax.numpy, xi, *state, normals.astype(xi.dtype), dt), None

        start = xi[..., 0, :], jax.numpy.zeros(xi.shape[:-1])
        return jax.lax.fori_loop(0, blocks, lambda k, state: jax.lax.scan(step, state, noise(k))[0], start)[0]

    return jax.jit(run)


def figure_2_rate(xp, xi, matrix, s, u=2):
    m = xi @ s / len(s)
    force = xp.roll(m * m * m, 1) @ xi - u * (s @ s - len(s)) * s
    return force + matrix @ force


def figure_2_jacobian(xi, matrix, s, u=2):
    size, following = len(s), np.roll(xi, -1, axis=0)
    left = np.vstack([following * (3 * (xi @ s / size) ** 2 / size)[:, None], -2 * u * s]).T
    return (left + matrix @ left) @ np.vstack([xi, s]) - u * (s @ s - size) * (np.eye(size) + matrix)


def figure_2_start(xi):
    return xi[0] * np.sqrt(xi.shape[1]) / np.linalg.norm(xi[0])


def race(runs, rounds=5, clock=time.process_time):
    """Each run's first answer, and its best time in 1 + `rounds`. They take turns, so a busy spell slows all alike."""
    answers, best = {}, dict.fromkeys(runs, np.inf)
    for _ in range(1 + rounds):
        for name, run in runs.items():
            start = clock()
            answers.setdefault(name, run())
            best[name] = min(best[name], clock() - start)
    return answers, best


def table(title, times, unit, scale):
    """The first entry is replicatk's."""
    own = next(iter(times.values()))
    return "\n".join([f"\n{title}", *(f"  {k:46}{scale * x:10.3f} {unit}{x / own:8.2f}×" for k, x in times.items())])
