"""The cycles of a non-reciprocal Hopfield model: how they are born, and how they end.

Glauber spins store two patterns with the strength j = 1, and a coupling k turns each into the other. The paramagnet
has the eigenvalues (1 ± ik)/T − 1, so a cycle is born at T = 1 with the period 2π/k. As k falls, four folds appear on
the cycle. It ends there with a period that diverges as (k − k_c)^(−1/2), and the patterns become fixed points.
"""

from pathlib import Path

import matplotlib.pyplot as plt
import numpy as np

import replicatk as rk

model, initial, _ = rk.models.nonreciprocal_hopfield()
print(rk.hierarchy(model))

birth = rk.transition(model, "cycle", vary="T", between=(0.5, 1.5), initial=initial, j=1, k=0.8)
end = rk.transition(model, "cycle", vary="k", between=(0.05, 1), initial=initial, j=1, T=0.5)
print(birth, end, sep="\n")

figure, ((phases, branches), (periods, lap)) = plt.subplots(2, 2, figsize=(10, 7.5), layout="constrained")
grid = {"k": np.linspace(0.05, 0.85, 9), "T": np.linspace(0.075, 1.275, 9)}
rk.plot_cycles(rk.evolve(model, t=np.linspace(0, 250, 1001), initial=initial, j=1, tol=1e-5, **grid), ax=phases)
couplings = {"k": np.linspace(0.001, 0.9, 16)}
lines = rk.phase_diagram(model, ["fold", "hopf"], vary="T", between=(0.02, 1.3), along=couplings, j=1)
lines.plot(phases, transpose=True, linewidth=2)
for name, place in {"paramagnet": (0.2, 1.17), "retrieval": (0.05, 0.2)}.items():
    phases.text(*place, name)
rk.bifurcation_diagram(model, vary="k", between=(0, 0.6), initial=initial, j=1, T=0.5).plot(branches)

gaps = np.logspace(-4, -0.5, 8)
cycles = [rk.limit_cycle(model, initial=initial, j=1, k=end.parameters["k"] + gap, T=0.5) for gap in gaps]
lengths = np.array([cycle.period for cycle in cycles])
print(f"The period diverges with the power {np.log(lengths[1] / lengths[0]) / np.log(gaps[1] / gaps[0]):.3f}.")
periods.loglog(gaps, lengths, "o", label="period")
periods.loglog(gaps, lengths[0] * np.sqrt(gaps[0] / gaps), label="$(k - k_c)^{-1/2}$")
periods.set(xlabel="$k - k_c$", ylabel="period")
periods.legend(frameon=False)
cycles[4].plot(lap)
titles = ["Runs and lines", "Branches at T = 0.5", "The end of the cycle", "One lap at $k - k_c$ = 0.01"]
for ax, title in zip([phases, branches, periods, lap], titles, strict=True):
    ax.set_title(title, loc="left", fontsize="medium")

path = Path(__file__).parent / "figures" / "nonreciprocal_cycles.png"
path.parent.mkdir(exist_ok=True)
figure.savefig(path, dpi=150)
print(f"\nWrote {path}")
