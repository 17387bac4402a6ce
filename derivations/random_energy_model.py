"""Dotsenko, Franz and Mézard, "Partial annealing and overfrustration in disordered systems", after eq. 37.

Couplings between p spins make the energies of different states independent as p → ∞, which is the random energy model.
There a negative n cannot raise f, and a positive one lowers it only beyond T/T_c.
"""

from pathlib import Path

import matplotlib.pyplot as plt
import numpy as np

import replicatk as rk

s, T = rk.Spins("s"), 0.4


def coupled(order):
    return rk.Hamiltonian(-rk.RandomTensor("K", order)(s))


limit = coupled(60)  # 2⁻⁶⁰ is below the rounding
freezing = rk.transition(limit, "static", vary="T", between=(0.4, 0.9), n=-1)
threshold = rk.transition(limit, "static", vary="n", between=(0.1, 0.95), T=T).parameters["n"]
print(f"It freezes at T_c = {freezing.parameters['T']:.12f}, with f = {freezing.f:.12f}.")
print(f"At T = {T}, f stays there up to n = {threshold:.12f}.\n\n{rk.solve(limit, T=T, n=-1)}")

figure, (curve, approach, phases) = plt.subplots(1, 3, figsize=(12, 3.8), layout="constrained")
replicas = [-1, -0.5, 0, 0.25, *np.linspace(0.5, 1.1, 13)]
for order, style in ((3, "C0-"), (4, "C1-"), (6, "C2-"), (60, "k--")):
    curve.plot(replicas, [rk.solve(coupled(order), T=T, n=n).f for n in replicas], style, label=f"p = {order}")
curve.axvline(threshold, color="0.7", linewidth=0.8, zorder=0)
curve.set(title=f"T = {T}: f is flat up to n = $T/T_c$", xlabel="$n$", ylabel="$f$")
curve.legend(frameon=False)

orders = np.arange(4, 37, 4)
for n, style in ((-1, "o"), (0.5, "x")):
    gaps = np.array([rk.solve(coupled(p), T=T, n=n).f for p in orders.tolist()]) - rk.solve(limit, T=T, n=n).f
    approach.semilogy(orders, gaps, style, mfc="none", label=f"$n = {n}$")
approach.semilogy(orders, 2.0**-orders, "0.6", zorder=0, label="$2^{-p}$")
approach.set(title="The approach to the limit", xlabel="$p$", ylabel="$f(p) - f(60)$")
approach.legend(frameon=False)

phases.set(title="Phases at p = 60", xlim=(-1, 2), ylim=(0.035, 0.95))
upper = rk.phase_diagram(limit, "static", vary="T", between=(0.598, 0.9), along={"n": [-1, 0, 0.99]})
lower = rk.phase_diagram(limit, "static", vary="n", between=(0.05, 0.999), along={"T": np.linspace(0.035, 0.595, 4)})
jump = rk.phase_diagram(limit, "first_order", vary="T", between=(0.55, 1.2), along={"n": np.linspace(1.02, 2, 6)})
upper.plot(phases, transpose=True, trace=False)
lower.plot(phases, trace=False, label=None)
regions = {"paramagnet": (0.6, 0.78), "frozen, as at n = 0": (-0.3, 0.33), "one deep level": (1.35, 0.33)}
jump.plot(phases, transpose=True, trace=False, regions=regions)

path = Path(__file__).parent / "figures" / "random_energy_model.png"
path.parent.mkdir(exist_ok=True)
figure.savefig(path, dpi=150)
print(f"\nWrote {path}")
