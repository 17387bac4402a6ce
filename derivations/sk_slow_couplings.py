"""Dotsenko, Franz and Mézard, "Partial annealing and overfrustration in disordered systems", eqs. 3-6 and 35.

The couplings of the SK model follow a slow Langevin dynamics at the temperature T/n. The overlap and the frustration of
triangles, simulated without any replicas, against the replica theory.
"""

from pathlib import Path

import matplotlib.pyplot as plt
import numpy as np
import sympy as sp

import replicatk as rk

h = sp.Symbol("h", real=True)
s, J = rk.Spins("s"), rk.RandomMatrix("J", symmetry="symmetric")
H = rk.Hamiltonian(-(s @ J @ s) / 2 - h * s.sum())
point = {"T": 1.5, "h": 0.5}

rs = rk.replicate(H).ansatz(steps=0)
theory = [rk.solve(rs, n=n, **point) for n in np.linspace(-2, 2, 41)]
simulations = [
    rk.monte_carlo(H, N=N, n=n, rng=seed, duration=80, **point)
    for seed, (n, N) in enumerate((n, N) for n in range(-2, 3) for N in (16, 48))
]
comparison = rk.compare(theory, simulations, names=["q", "loop3"])
print(comparison)

figure, axes = plt.subplots(1, 2, figsize=(9, 3.7), layout="constrained")
comparison.plot(axes[0], "q")
comparison.plot(axes[1], "loop3", legend=False)
axes[1].axhline(0, color="0.7", linewidth=0.6)
figure.suptitle("SK at T = 1.5 and h = 0.5: slow couplings frustrate triangles at n < 0, and relieve them at n > 0")

path = Path(__file__).parent / "figures" / "sk_slow_couplings.png"
path.parent.mkdir(exist_ok=True)
figure.savefig(path, dpi=150)
print(f"\nWrote {path}")
