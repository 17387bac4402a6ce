"""Models of learning and inference, and models with several vectors."""

import sympy as sp

import replicatk as rk
from replicatk import N

alpha, gamma, lam, delta, rho = sp.symbols("alpha gamma lam delta rho", positive=True)
h = sp.Symbol("h", real=True)

w, t = rk.Vector("w"), rk.RandomVector("t", frozen=True)
xi = rk.Patterns("xi", alpha * N, condensed=0)
mu, eps = xi.index("mu"), rk.Labels("eps", xi)
mask = rk.RandomVector("mask", values=(0, 1), weights=(1 - rho, rho), frozen=True)
sparse = t.map(lambda a, b: a * b, mask)


def u(student):
    return sp.sqrt(N) * rk.overlap("u", xi, student)[mu]


def y(teacher):
    return sp.sqrt(N) * rk.overlap("y", xi, teacher)[mu]


def squares(teacher, student=w):
    return rk.Sum((y(teacher) + sp.sqrt(delta) * eps[mu] - u(student)) ** 2 / 2, mu)


ridge = squares(t) + lam * (w @ w) / 2
logistic = rk.Sum(sp.log(1 + sp.exp(-sp.sign(y(t)) * u(w))), mu) + lam * (w @ w) / 2
hinge = rk.Sum(sp.Max(0, 1 - sp.sign(y(t)) * u(w)), mu) + lam * (w @ w) / 2
lasso = squares(sparse) + lam * w.map(sp.Abs).sum()
basis_pursuit = rk.Sum(sp.Piecewise((0, sp.Eq(u(w), y(sparse))), (sp.oo, True)), mu) + w.map(sp.Abs).sum()

a, b = rk.Vector("a"), rk.Vector("b")
two_students = rk.Sum((y(t) + eps[mu] / 2 - u(a)) ** 2 + (u(a) - u(b)) ** 2, mu) / 2 + a @ a / 20 + b @ b

s, s0 = rk.Spins("s"), rk.RandomVector("s0", values=(-1, 1), frozen=True)
binary_perceptron = rk.Sum(sp.Piecewise((0, sp.sign(y(s0)) * u(s) >= 0), (sp.oo, True)), mu)

J = rk.RandomMatrix("J", "symmetric")
hidden, W = rk.Spins("hidden", size=gamma * N), rk.RandomMatrix("W", symmetry=0, size=(N, gamma * N))
bipartite = -(s @ W @ hidden) - h * (s.sum() + hidden.sum())

colour = rk.Spins("colour", values=(0, 1, 2))
c, d = colour.map(lambda k: sp.cos(2 * sp.pi * k / 3)), colour.map(lambda k: sp.sin(2 * sp.pi * k / 3))
potts = -(c @ J @ c + d @ J @ d) / 2 - h * c.sum()
soft_spins = -(w @ J @ w) / 2 + w.map(lambda v: (v**2 - 1) ** 2 - h * v).sum()

outlier = rk.Labels("outlier", xi, values=(sp.Rational(1, 2), 3), weights=(sp.Rational(9, 10), sp.Rational(1, 10)))
residual = y(t) + outlier[mu] * eps[mu] - u(w)
huber = rk.Sum(sp.Piecewise((residual**2 / 2, abs(residual) < 1), (abs(residual) - 0.5, True)), mu) + lam * (w @ w) / 2

# The posterior of compressed sensing. Each weight is a Gaussian that a spin switches on or off.
g, on = rk.Vector("g"), rk.Spins("on", values=(0, 1), weights=(1 - rho, rho))
switched = g.map(lambda value, switch: value * switch, on)
bayes_sensing = squares(sparse, switched) / delta + g @ g / 2
noiseless_sensing = rk.Sum(sp.Piecewise((0, sp.Eq(u(switched), y(sparse))), (sp.oo, True)), mu) + g @ g / 2

three_states = {"values": (-1, 0, 1), "weights": (rho / 2, 1 - rho, rho / 2)}
x, x0 = rk.Spins("x", **three_states), rk.RandomVector("x0", frozen=True, **three_states)
spiked_wigner = -sp.sqrt(lam) * (x @ J @ x) / 2 - lam * ((x0 @ x) ** 2 / 2 - (x @ x) ** 2 / 4) / N

sphere, p_spin_tensor = rk.SphericalSpins("sphere"), rk.RandomTensor("K", order=3)
p_spin = -p_spin_tensor(sphere)
coin, kappa = rk.Labels("coin", xi, values=(-1, 1)), sp.Symbol("kappa", real=True)


def storage(student):
    """Random labels, each to be met with the margin κ."""
    return rk.Sum(sp.Piecewise((0, coin[mu] * u(student) >= kappa), (sp.oo, True)), mu)


MODELS = {
    "ridge": ridge,
    "logistic": logistic,
    "hinge": hinge,
    "lasso": lasso,
    "basis_pursuit": basis_pursuit,
    "two_students": two_students,
    "binary_perceptron": binary_perceptron,
    "bipartite": bipartite,
    "potts": potts,
    "soft_spins": soft_spins,
}
