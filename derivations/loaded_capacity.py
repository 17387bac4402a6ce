"""How many patterns Du's two models can recall in sequence: the theory at αN patterns, over simulations."""

from pathlib import Path

import matplotlib.pyplot as plt
import numpy as np
import sympy as sp

import replicatk as rk

alpha, a = sp.symbols("alpha a", nonnegative=True)
sigma, xi = rk.Vector("sigma"), rk.Patterns("xi", alpha * rk.N, values=(-1, 1), condensed=32)
m, x, mu, g = rk.overlap("m", xi, sigma), rk.Hidden("x", xi), xi.index("mu"), rk.Multiplier("g", sigma)
A = rk.RandomMatrix("A", "antisymmetric", scale=a)


def transverse(phi):
    force = rk.Sum(xi[mu + 1] * phi(m[mu]), mu) - g * sigma
    return rk.Dynamics({sigma: force + A @ force})


recall = rk.Sum(xi[mu] * (m[mu] + 2 * m[mu] ** 3) + xi[mu + 1] * (x[mu] + x[mu] ** 3), mu)
hidden = rk.Dynamics({sigma: recall - g * sigma, x[mu]: (m[mu] - x[mu]) / 2}, temperature=0.1)
print(
    "With φ = m³ no uncondensed pattern acts on the sites:", rk.mean_field(transverse(lambda y: y**3)).pattern is None
)
print("\nThe hidden neurons of Du's Fig. 1:", rk.mean_field(hidden), sep="\n")

END, SIZE = 16, 1000
cases = {
    "transverse force, φ = m/2 + m³": (transverse(lambda y: y / 2 + y**3), {"a": 1}, [0, 0.05, 0.1, 0.2, 0.3, 0.45]),
    "hidden neurons": (hidden, {}, [0, 0.1, 0.2, 0.25, 0.3, 0.35, 0.45]),
}
figure, axes = plt.subplots(1, 2, figsize=(8, 3.2), sharey=True, layout="constrained")
for ax, (name, (model, values, loads)) in zip(axes, cases.items(), strict=True):
    run = {"t": [END / 2, END], "initial": {sigma: xi[0]}, **values}
    signal = (rk.evolve(model, alpha=loads, tol=1e-2, **run)["m"] ** 2).sum("pattern")
    for time in signal["t"].values:
        ax.plot(loads, signal.sel(t=time), ".-", label=f"t = {time:g}")
    for load in loads[2::2]:
        squares = rk.simulate(model, alpha=load, N=SIZE, samples=6, rng=0, tol=1e-2, **run)["m"] ** 2
        # Each of the 32 overlaps also has a chance part, like those of the other patterns.
        found = squares[..., :32].sum("pattern") - 32 * squares[..., 32:].mean("pattern")
        for colour, samples in enumerate(found.values.T):
            error = samples.std(ddof=1) / np.sqrt(len(samples))
            ax.errorbar(load, samples.mean(), error, fmt="o", color=f"C{colour}", markerfacecolor="white")
    last = signal.sel(t=END).values
    print(f"\n{name}: Σm² at t = {END}", dict(zip(loads, last.round(2).tolist(), strict=True)))
    print(f"  It falls to half of its value without load at α = {np.interp(-last[0] / 2, -last, loads):.2f}.")
    ax.set(xlabel=r"$\alpha$", title=name)
axes[0].set(ylabel=r"$\sum m^2$ over the condensed patterns")
axes[0].legend(frameon=False, title=f"N = ∞, and {SIZE} (circles)")

path = Path(__file__).parent / "figures" / "loaded_capacity.png"
path.parent.mkdir(exist_ok=True)
figure.savefig(path, dpi=150)
print(f"\nWrote {path}")
