"""Dotsenko, Franz and Mézard, "Partial annealing and overfrustration in disordered systems", eqs. 25-33.

The Landau theory of the SK model at finite n, from its Hamiltonian: the paper's truncated model, the full quartic
term beside it, and the same steps for the Hopfield model.
"""

from pathlib import Path

import matplotlib.pyplot as plt
import numpy as np
import sympy as sp

import replicatk as rk

h = sp.Symbol("h", real=True)
s, J = rk.Spins("s"), rk.RandomMatrix("J", symmetry="symmetric")
action = rk.replicate(rk.Hamiltonian(-(s @ J @ s) / 2 - h * s.sum()))

expansion = action.landau(4)
full = expansion.near(T=1)
model = full.truncated()
solution = model.solution
print(f"f[Q] to fourth order:\n{expansion}\n\nIn powers of tau:\n{full}")
print(f"\nTruncated (eq. 25):\n{model}")
print(f"\nFor a Parisi matrix (eq. 26):\nf = {model.functional}")
print(f"\nTwice its variation (eq. 27):\n0 = {2 * model.variation}")
print(f"\nThe solution (eqs. 28-30):\n{solution}")
for equation, sign in ((31, "positive"), (32, "negative")):
    signed = sp.Symbol("n", **{sign: True})
    plateaus = ", ".join(f"{q} = {value.subs(rk.n, signed)}" for q, value in solution.leading.items())
    print(f"\nAt h = 0 and {sign} n, to leading order (eq. {equation}):\n{plateaus}")
print(f"\nThe plateaus meet on the surface (eq. 33):\n0 = {model.surface.lhs}")
print(f"\nWith the full quartic term:\n{full.solution}\nand the surface is\n0 = {full.surface.lhs}")

hopfield = rk.replicate(rk.models.hopfield()).landau(4).near().truncated()
print(f"\nThe spin-glass phase of the Hopfield model:\n{hopfield}\n{hopfield.solution}\n0 = {hopfield.surface.lhs}")

tau, sixth = 0.05, action.landau(6).near(T=1)
theories = {"truncated, eq. 25": (model, "-"), "full, order 4": (full, "--"), "full, order 6": (sixth, ":")}
figure, axes = plt.subplots(1, 3, figsize=(11, 3.4), sharex=True, sharey=True, layout="constrained")
for ax, (n, field) in zip(axes, ((0.02, 0), (-0.1, 0), (-0.1, 0.005)), strict=True):
    x = np.linspace(n, 0.2, 400)
    for label, (theory, style) in theories.items():
        ax.plot(x, theory.solve(tau=tau, n=n, h=field).q(x), style, label=label)
    ax.set(title=rf"$\tau = {tau}$, $n = {n}$, $h = {field}$", xlabel="$x$")
axes[0].set(ylabel="$q(x)$")
axes[0].legend(frameon=False, loc="lower right")

path = Path(__file__).parent / "figures" / "landau_theory.png"
path.parent.mkdir(exist_ok=True)
figure.savefig(path, dpi=150)
print(f"\nWrote {path}")
