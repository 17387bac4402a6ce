"""Du, Behera, Rao and Vaikuntanathan, "Sequential pattern retrieval": eqs. 4-6, and Fig. 1 with its theory.

The paper does not state u0, and u0 = 2 reproduces its figure. Eq. 6 has the sign that retrieves a pattern.
"""

from pathlib import Path

import matplotlib.pyplot as plt
import numpy as np
import sympy as sp

import replicatk as rk

lam, u0 = sp.symbols("lam u0", real=True)
tau = sp.Symbol("tau", positive=True)
sigma, xi = rk.Vector("sigma"), rk.Patterns("xi", count=10, values=(-1, 1))
m, x, mu = rk.overlap("m", xi, sigma), rk.Hidden("x", xi), xi.index("mu")
A = rk.RandomMatrix("A", "antisymmetric", scale=sp.Symbol("a"))

force = rk.Sum(xi[mu] * (m[mu] + u0 * m[mu] ** 3) + lam * xi[mu + 1] * x[mu] * (1 + x[mu] ** 2), mu)
force -= rk.Multiplier("g", sigma) * sigma


def with_hidden(rate, f=lambda _: 1):
    return rk.Dynamics({sigma: rate, x[mu]: (m[mu] - f(x[mu]) * x[mu]) / tau}, temperature=rk.T)


def show(title, *things):
    print(f"\n{title}\n{'-' * len(title)}", *things, sep="\n")


model = with_hidden(force)
show("The overlap equations, for any f", rk.hierarchy(with_hidden(force, sp.Function("f"))).thermodynamic_limit())
show("The same with a transverse force", rk.hierarchy(with_hidden(force + A @ force)).thermodynamic_limit())
show("For f = 1 the hidden neurons are a memory kernel", f"w(t) = {model.kernel(x)}")

run = {"t": np.linspace(0, 200, 2001), "initial": {sigma: xi[0]}, "lam": 1, "tau": 2, "u0": 2, "T": 0.1}
theory = rk.evolve(model, **run)
print(model.with_kernels())

paper = rk.simulate(model, N=400, samples=4, rng=0, method="euler", dt=1e-3, **run)
large = rk.simulate(model, N=20_000, samples=2, rng=0, **run | {"t": run["t"][:601]})
show("N = oo", rk.cycle(theory))
show("N = 400, with the paper's step", rk.cycle(paper))

figure, axes = plt.subplots(3, figsize=(10, 7.5), sharey=True, layout="constrained")
axes[0].plot(paper["t"], paper["m"][0], linewidth=0.9)
axes[0].set(xlim=(0, 200), xlabel="$t$", ylabel="$m$")
rk.compare(theory, paper.isel(sample=[0], t=slice(601)), "m").plot(axes[1], legend=False)
rk.compare(theory, large, "m").plot(axes[2])
titles = [
    "Fig. 1: one sample, N = 400",
    "Its first two laps (circles), under the theory at N = ∞ (lines)",
    "N = 20,000",
]
for ax, title in zip(axes, titles, strict=True):
    ax.set_title(title, loc="left", fontsize="medium")

path = Path(__file__).parent / "figures" / "hidden_neurons.png"
path.parent.mkdir(exist_ok=True)
figure.savefig(path, dpi=150)
print(f"\nWrote {path}")
