"""The model of Du et al., eqs. 7-10, and its pieces."""

import sympy as sp

import replicatk as rk

a, u = sp.symbols("a u", nonnegative=True)
sigma = rk.Vector("sigma")
xi = rk.Patterns("xi", count=10)
A = rk.RandomMatrix("A", symmetry="antisymmetric", scale=a)
m, mu, nu = rk.overlap("m", xi, sigma), xi.index("mu"), xi.index("nu")
excess = sigma @ sigma - rk.N
cycling = rk.Sum(xi[mu + 1] * m[mu] ** 3, mu)


def with_force(force):
    return rk.Dynamics({sigma: force + A @ force})


model = with_force(cycling - rk.grad(u / 4 * excess**2, sigma))
initial = {sigma: rk.normalize(xi[0])}
