"""Dotsenko, Franz and Mézard, "Partial annealing and overfrustration in disordered systems", section 4.1.

With n < 0 the Hopfield model's capacity rises from 0.138 towards 1. The figure goes to derivations/figures/.
"""

from pathlib import Path

import matplotlib.pyplot as plt
import numpy as np
import sympy as sp

import replicatk as rk

alpha = sp.Symbol("alpha", nonnegative=True)
s, xi = rk.Spins("s"), rk.Patterns("xi", count=alpha * rk.N, values=(-1, 1))
m, mu = rk.overlap("m", xi, s), xi.index("mu")
H = rk.Hamiltonian(-rk.N / 2 * rk.Sum(m[mu] ** 2, mu) + alpha * rk.N / 2)  # eq. 39, which has no self-coupling
H.explain()

action = rk.replicate(H)
rs = action.ansatz(steps=0)
print(f"\nEq. 43:\n{action}\n\nEqs. 48 and 50-52:\n{rs}\n")

figure, (capacity, quenched) = plt.subplots(1, 2, figsize=(10, 4), layout="constrained")
temperatures = np.concatenate([np.geomspace(0.001, 0.1, 20), np.linspace(0.13, 0.97, 20)])
for n, colour in zip((0, -0.1, -0.5, -1, -2), plt.colormaps["viridis"](np.linspace(0, 0.9, 5)), strict=True):
    line = rk.phase_diagram(rs, "spinodal", vary=alpha, between=(0, 1), along={"T": temperatures}, n=n, near={m[0]: 1})
    line.plot(capacity, transpose=True, color=colour, linestyle="-", label=f"n = {n}")
    print(f"n = {n}: retrieval exists up to alpha = {line['spinodal'].values[0, 0]:.6f} at T = 0.001")
capacity.set(title="Capacity", xscale="log", xlim=(0.001, 1), ylim=(0, 1))

rk.phase_diagram(
    rs,
    ["spinodal", "first_order", "continuous"],
    vary=alpha,
    between=(0, 0.16),
    along={"T": np.linspace(0.02, 1.39, 36)},
).plot(quenched)
quenched.set(title="The quenched model, n = 0", xlim=(0, 0.16), ylim=(0, 1.45))

path = Path(__file__).parent / "figures" / "hopfield_capacity.png"
path.parent.mkdir(exist_ok=True)
figure.savefig(path, dpi=150)
print(f"Wrote {path}")
