"""Dotsenko, Franz and Mézard, "Partial annealing and overfrustration in disordered systems", section 4.1.

With n < 0 the Hopfield model's capacity rises from 0.138 towards 1.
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
    line.plot(capacity, transpose=True, trace=False, color=colour, linestyle="-", label=f"$n = {n}$")
    print(f"n = {n}: retrieval exists up to alpha = {line['spinodal'].values[0, 0]:.6f} at T = 0.001")
capacity.set(title="Retrieval exists below each line", xscale="log", xlim=(0.001, 1), ylim=(0, 1))

kinds, along = ["spinodal", "first_order", "continuous"], {"T": np.linspace(0.02, 1.5, 24)}
regions = {
    "paramagnet": (0.035, 1.36),
    "spin glass": (0.09, 0.9),
    "metastable\nretrieval": (0.085, 0.17),
    "retrieval": (0.02, 0.25),
}
rk.phase_diagram(rs, kinds, vary=alpha, between=(0, 0.16), along=along).plot(quenched, regions=regions)
quenched.set(title="The quenched model, $n = 0$")
quenched.legend(frameon=False, fontsize="small", loc="center right")

path = Path(__file__).parent / "figures" / "hopfield_capacity.png"
path.parent.mkdir(exist_ok=True)
figure.savefig(path, dpi=150)
print(f"Wrote {path}")
