"""Dotsenko, Franz and Mézard, "Partial annealing and overfrustration in disordered systems", section 4.

A Hopfield network at α = 0.3, twice its quenched capacity, is started on its first pattern. If the other patterns
drift at n = −1, it stays there. The paper proposes that the patterns become mutually orthogonal. They become orthogonal
to the retrieved one only, and none of them can be recalled.
"""

import warnings
from pathlib import Path

import matplotlib.pyplot as plt
import numpy as np
import sympy as sp

import replicatk as rk

alpha = sp.Symbol("alpha", nonnegative=True)
s, xi = rk.Spins("s"), rk.Patterns("xi", alpha * rk.N, values=(-1, 1))
m, mu = rk.overlap("m", xi, s), xi.index("mu")
H = rk.Hamiltonian(-rk.N / 2 * rk.Sum(m[mu] ** 2 - 1 / rk.N, mu))
N, point = 400, {"T": 0.05, "alpha": 0.3}

annealed = rk.monte_carlo(H, N=N, n=-1, initial={s: xi[0]}, samples=8, rng=0, **point)
theory = rk.solve(rk.replicate(H).ansatz(steps=0), n=-1, near={m[0]: 1}, **point)
print(f"n = -1: {annealed.attrs['status']}\n{rk.compare(theory, annealed, names=['m', 'r', 'energy'])}")

patterns = annealed["xi"].values
with warnings.catch_warnings(action="ignore", category=rk.SamplingWarning):  # these runs should leave their basins
    quenched = rk.monte_carlo(H, N=N, initial={s: xi[0]}, samples=8, sweeps=512, rng=0, **point)
    recalls = [
        rk.monte_carlo(H, initial={s: xi[k]}, disorder={xi: patterns[0]}, samples=1, sweeps=128, rng=k, **point)
        for k in range(9)
    ]
print(f"\nn = 0: {quenched.attrs['status']}")
recalled = np.array([float(result["m"][k]) for k, result in enumerate(recalls)])
print(f"\nStarted on each of the first evolved patterns in turn, the overlap with it is {recalled.round(2)}")

# Independent patterns have overlaps of the size 1/√N.
overlaps = patterns @ patterns.mT / np.sqrt(N)
first, second = np.triu_indices(patterns.shape[1], 1)
groups = {
    "with the retrieved pattern": overlaps[:, first, second][:, first == 0],
    "among the others": overlaps[:, first, second][:, first > 0],
}
for label, values in groups.items():
    print(f"N times the mean squared overlap {label}: {np.mean(values**2):.3f}")

figure, (retrieval, spread, recall) = plt.subplots(1, 3, figsize=(12, 3.7), layout="constrained")
for place, result in enumerate((quenched, annealed)):
    retrieval.plot(place + np.linspace(-0.15, 0.15, 8), result["m_samples"][:, 0], "o", mfc="white", color="C0")
retrieval.plot([0.7, 1.3], [theory.m[0]] * 2, "0.15", zorder=1, label="theory")
retrieval.set(xticks=[0, 1], xticklabels=["quenched", "n = −1"], xlim=(-0.5, 1.5), ylim=(0, 1.05), ylabel="$m_0$")
retrieval.set_title(f"Eight samples at N = {N}, α = 0.3, T = 0.05")
retrieval.legend(frameon=False, loc="lower right")

x, edges = np.linspace(-3.5, 3.5, 200), np.arange(-35.5, 36) * 2 / np.sqrt(N)
for label, values in groups.items():
    spread.hist(values.ravel(), edges, density=True, histtype="stepfilled", alpha=0.6, label=label)
spread.plot(x, np.exp(-(x**2) / 2) / np.sqrt(2 * np.pi), "0.15", linewidth=1, label="independent patterns")
spread.set(title="Overlaps between evolved patterns", xlabel=r"$\xi^\mu\cdot\xi^\nu/\sqrt{N}$", ylabel="density")
spread.set_ylim(top=1.4 * spread.get_ylim()[1])
spread.legend(frameon=False, loc="upper left", fontsize="small")

recall.bar(range(len(recalled)), recalled, color=["C0", *["C1"] * (len(recalled) - 1)], alpha=0.6)
recall.set(title="Recall of the evolved patterns", xlabel=r"$\mu$", ylabel=r"$m_\mu$", ylim=(0, 1.05))

path = Path(__file__).parent / "figures" / "hopfield_slow_patterns.png"
path.parent.mkdir(exist_ok=True)
figure.savefig(path, dpi=150)
print(f"\nWrote {path}")
