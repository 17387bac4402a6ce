"""Dotsenko, Franz and Mézard, "Partial annealing and overfrustration in disordered systems", Fig. 1 and eqs. 36-38.

q(x) of the SK model at finite n: the Landau theory of the paper, and the full free energy with many steps over it.
Then the peak that P(q) gains at q = 0 for n < 0.
"""

from pathlib import Path

import matplotlib.pyplot as plt
import numpy as np
import sympy as sp

import replicatk as rk

h = sp.Symbol("h", real=True)
s, J = rk.Spins("s"), rk.RandomMatrix("J", symmetry="symmetric")
H = rk.Hamiltonian(-(s @ J @ s) / 2 - h * s.sum())
action = rk.replicate(H)
print(f"One step of replica symmetry breaking:\n{action.ansatz(steps=1)}")

theories = {"Landau, eq. 25": action.landau(4).near(T=1).truncated(), "Landau, order 6": action.landau(6).near(T=1)}
panels = {
    "(a) h = 0, n > 0": {"n": 0.03, "h": 0},
    "(b) h = 0, n < 0": {"n": -0.05, "h": 0},
    "(c) h = 0.005, n < 0": {"n": -0.05, "h": 0.005},
}
figure, axes = plt.subplots(2, 3, figsize=(12, 7), layout="constrained")
for ax, (title, point) in zip(axes[0], panels.items(), strict=True):
    x = np.linspace(point["n"], 0.16, 400)
    for (label, theory), style in zip(theories.items(), ("k--", "k-"), strict=True):
        ax.plot(x, theory.solve(T=0.95, **point).q(x), style, linewidth=1, label=label)
    rk.solve(action.ansatz(steps=8), T=0.95, **point).plot(ax, label="full f, 8 steps", linestyle="-")
    ax.set(title=f"{title}, T = 0.95", xlim=(-0.06, 0.16), ylim=(-0.003, 0.06))

print("\nThe equilibrium at T = 0.5 and h = 0, where a negative n leaves f as it is (eq. 36):")
for ax, n in zip(axes[1], (0, -0.25, -1), strict=True):
    solution = rk.solve(H, T=0.5, h=0, n=n, tol=1e-10)
    print(
        f"n = {n:5}: {solution.kind}, f = {solution.f:.9f} ± {solution.error:.0e}, <Tr' J**3> = {solution.loop(3):.4f}"
    )
    solution.plot_distribution(ax)
    ax.plot(0, -n / (1 - n), "kx", markersize=9)
    ax.set(title=f"$T = 0.5$, $n = {n}$", xlim=(-0.03, 0.7), ylim=(-0.03, 1.7))
axes[1, 1].annotate("$-n/(1 - n)$, eq. 38", (0.01, 0.21), (0.1, 0.9), arrowprops={"arrowstyle": "->"})

path = Path(__file__).parent / "figures" / "symmetry_breaking.png"
path.parent.mkdir(exist_ok=True)
figure.savefig(path, dpi=150)
print(f"\nWrote {path}")
