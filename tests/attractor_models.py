"""Small motions whose attractors are known, and the same equations written by hand."""

import numpy as np
import sympy as sp
from scipy.integrate import solve_ivp
from scipy.optimize import fsolve

import replicatk as rk

h, g, r = sp.symbols("h g r", real=True)
tau = sp.Symbol("tau", positive=True)
s, xi = rk.Spins("s"), rk.RandomVector("xi", values=(-1, 1))
m = rk.overlap("m", xi, s)
X, Y, Z = map(rk.Hidden, "XYZ")

FERROMAGNET = rk.SpinDynamics(s, xi * (m + h), temperature=rk.T)
# Its symmetric state has a Hopf point at T = τ/(1 + τ), with the frequency √(g(1 + τ) − 1)/τ.
FEEDBACK = rk.SpinDynamics(s, xi * (m - g * rk.delayed(m, sp.exp(-rk.t / tau) / tau)), temperature=rk.T)
PARALLEL = rk.SpinDynamics(s, xi * (g * m + h), temperature=rk.T, update="parallel")
LORENZ = rk.Dynamics({X: 10 * (Y - X), Y: X * (r - Z) - Y, Z: X * Y - sp.Rational(8, 3) * Z})
CHASE, CHASE_START, _ = rk.models.nonreciprocal_hopfield()
NEURONS, NEURONS_START, _ = rk.models.hidden_neurons(4)


def rotor(growth, frequency):
    """Ṙ = growth·R, and the angle turns at the `frequency`."""
    return rk.Dynamics({X: growth * X - frequency * Y, Y: growth * Y + frequency * X})


def chase(t, m, k=0.8, T=0.5):
    first, second = m[0] - k * m[1], k * m[0] + m[1]
    same, opposite = np.tanh((first + second) / T), np.tanh((first - second) / T)
    return np.array([(same + opposite) / 2 - m[0], (same - opposite) / 2 - m[1]])


def neurons(t, y, lam=1.0, T=0.1):
    m, x = y[: len(y) // 2], y[len(y) // 2 :]
    force = m + 2 * m**3 + lam * np.roll(x * (1 + x * x), 1)
    return np.concatenate([force - (T + m @ force) * m, (m - x) / 2])


def jacobian(rate, y):
    """By a complex step, which is exact."""
    return np.array([rate(0, y + 1e-30j * e).imag * 1e30 for e in np.eye(len(y))]).T


def shooting(rate, start, transient, tol=1e-11):
    """A point on the cycle and its period: a transient, the time between two crossings, and then `fsolve`."""

    def section(t, y):
        return y[0] - y[1]

    section.direction = 1
    run = solve_ivp(rate, (0, transient), start, rtol=1e-6, atol=1e-9, events=section)

    def gap(z):
        end = solve_ivp(rate, (0, z[-1]), z[:-1], "DOP853", rtol=tol, atol=tol).y[:, -1]
        return [*(end - z[:-1]), section(0, z)]

    found = fsolve(gap, [*run.y_events[0][-1], np.diff(run.t_events[0])[-1]], xtol=1e-10)
    return found[:-1], found[-1]
