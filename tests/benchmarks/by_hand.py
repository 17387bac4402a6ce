"""Replica-symmetric equations as a physicist would type them for SciPy. Each gives f and the replicon at one root.

They are given a good start, look for no other root, and estimate no error. Scalars go through `math`, which is faster
than NumPy for them.
"""

from math import cosh, erfc, exp, log, pi, sqrt, tanh

import numpy as np
from scipy.integrate import quad
from scipy.optimize import fsolve


def gaussian(function):
    return quad(lambda z: exp(-z * z / 2) * function(z), -10, 10, epsabs=1e-12, epsrel=1e-12)[0] / sqrt(2 * pi)


def solved(residuals, start):
    return fsolve(residuals, start, xtol=1e-11)


class Ising:
    """One spin in the field (mean + deviation · z)/T, under the weight (2 cosh)ⁿ."""

    def __init__(self, mean, deviation, T, n):
        self.mean, self.deviation, self.n = mean / T, deviation / T, n
        self.norm = self._weighted(lambda x: 1.0) if n else 1.0

    def _weighted(self, function):
        mean, deviation, n = self.mean, self.deviation, self.n
        if n == 0:
            return gaussian(lambda z: function(mean + deviation * z))
        return gaussian(lambda z: function(x := mean + deviation * z) * (2 * cosh(x)) ** n)

    def average(self, function):
        return self._weighted(function) / self.norm

    m = property(lambda self: self.average(tanh))
    q = property(lambda self: self.average(lambda x: tanh(x) ** 2))
    quartic = property(lambda self: self.average(lambda x: cosh(x) ** -4))

    @property
    def log_mean(self):
        return log(self.norm) / self.n if self.n else self.average(lambda x: log(2 * cosh(x)))


def p_spin(T, n, h, p=3, start=0.8):
    def site(q):
        return Ising(h, sqrt(p * abs(q) ** (p - 1) / 2), T, n)

    (q,) = solved(lambda x: [site(x[0]).q - x[0]], [start])
    f = -(1 - p * q ** (p - 1) + (p - 1) * (1 - n) * q**p) / (4 * T) - T * site(q).log_mean
    return f, 1 - p * (p - 1) * q ** (p - 2) / 2 * site(q).quartic / T**2


def sherrington_kirkpatrick(T, n, h):
    return p_spin(T, n, h, p=2, start=0.5)


def random_field_sk(T, n, h, sigma, J0):
    def residuals(x):
        site = Ising(h + J0 * x[0], sqrt(abs(x[1]) + sigma**2), T, n)
        return [site.m - x[0], site.q - x[1]]

    m, q = solved(residuals, [0.8, 0.8])
    site = Ising(h + J0 * m, sqrt(q + sigma**2), T, n)
    return J0 * m**2 / 2 - ((1 - q) ** 2 - n * q**2) / (4 * T) - T * site.log_mean, 1 - site.quartic / T**2


def ghatak_sherrington(T, n, h, D):
    def average(function, q, q_diag):
        even, deviation = 2 * exp((q_diag - q) / (2 * T * T) - D / T), sqrt(abs(q)) / T

        def integrand(z):
            x = h / T + deviation * z
            trace = 1 + even * cosh(x)
            square = 1 - 1 / trace
            return trace**n * function(square * tanh(x), square)

        return gaussian(integrand)

    def residuals(x):
        norm = average(lambda m, square: 1.0, *x)
        return [average(lambda m, square: m * m, *x) / norm - x[0], average(lambda m, square: square, *x) / norm - x[1]]

    q, q_diag = solved(residuals, [0.3, 0.8])
    norm = average(lambda m, square: 1.0, q, q_diag)
    replicon = 1 - average(lambda m, square: (square - m * m) ** 2, q, q_diag) / norm / T**2
    return (q_diag**2 + (n - 1) * q**2) / (4 * T) - T * log(norm) / n, replicon


def _memory(m, q, T, n, alpha):
    """The site, with 1 − C and r."""
    stiffness = 1 - (1 - q) / T
    r = q / (stiffness * (stiffness - n * q / T))
    return Ising(m, sqrt(abs(alpha * r)), T, n), stiffness, r


def hopfield(T, n, alpha, near):
    def residuals(x):
        site = _memory(*x, T, n, alpha)[0]
        return [site.m - x[0], site.q - x[1]]

    m, q = solved(residuals, [0.99, 0.99])
    site, stiffness, r = _memory(m, q, T, n, alpha)
    patterns = T * (log(stiffness) + log(1 - n * q / (T * stiffness)) / n) + r * (1 + (n - 1) * q) / T + 1
    return m**2 / 2 + alpha * patterns / 2 - T * site.log_mean, 1 - alpha * site.quartic / (T * stiffness) ** 2


def perceptron(T, alpha, kappa):
    def average(function, q):
        return gaussian(lambda z: function((kappa - sqrt(q) * z) / sqrt(1 - q)))

    def hazard(x):
        return sqrt(2 / pi) * exp(-x * x / 2) / erfc(x / sqrt(2))

    (q,) = solved(lambda x: [alpha * (1 - x[0]) * average(lambda u: hazard(u) ** 2, x[0]) - x[0]], [0.4])
    entropy = log(1 - q) / 2 + q / (2 - 2 * q) + alpha * average(lambda u: log(erfc(u / sqrt(2)) / 2), q)
    return -T * entropy, 1 - alpha * average(lambda u: (hazard(u) * (hazard(u) - u)) ** 2, q)


def continued(residuals, start, values):
    """The last unknown for each value, with each start extrapolated from the two roots before it."""
    roots = [np.array(start)]
    for value in values:
        guess = 2 * roots[-1] - roots[-2] if len(roots) > 2 else roots[-1]
        roots.append(solved(lambda x, value=value: residuals(*x, value), guess))
    return np.array(roots)[1:, -1]


def sk_replicon_line(fields):
    def residuals(q, T, h):
        site = Ising(h, sqrt(q), T, 0)
        return [site.q - q, site.quartic - T**2]

    return continued(residuals, [0.2, 0.8], fields)


def hopfield_spinodal_line(temperatures, n):
    def equations(x, T, alpha):
        site = _memory(*x, T, n, alpha)[0]
        return np.array([site.m, site.q]) - x

    def residuals(m, q, alpha, T):
        x = np.array([m, q])
        slopes = [(equations(x + step, T, alpha) - equations(x - step, T, alpha)) / 2e-5 for step in 1e-5 * np.eye(2)]
        return [*equations(x, T, alpha), np.linalg.det(slopes)]

    return continued(residuals, [0.45, 0.27, 0.005], temperatures)
