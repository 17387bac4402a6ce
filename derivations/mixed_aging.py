"""Aging of the spherical 3 + 4 glass after a quench, over four decades, with simulations of the first one."""

from pathlib import Path

import matplotlib.pyplot as plt
import numpy as np

import replicatk as rk

s = rk.Vector("s")
energy = -rk.RandomTensor("K3", order=3)(s) - rk.RandomTensor("K4", order=4)(s)
glass = rk.Dynamics({s: -rk.grad(energy, s) - rk.Multiplier("z", s) * s}, temperature=rk.T)
print(rk.mean_field(glass))

run = {"initial": {s: rk.normalize(rk.RandomVector("u"))}, "T": 0.5}
waits = [1, 10, 100, 1000]
# Dense just after each waiting time for the lags, and just before the end for the integral of R.
lags = np.geomspace(0.02, 9000, 100)
times = np.unique(np.concatenate([[0, 1e4], lags[:40], waits, *(wait + lags for wait in waits), 1e4 - lags]).round(6))
observe = {"energy": energy / rk.N, "C": rk.correlation(s), "R": rk.response(s)}
theory = rk.evolve(glass, t=times, observe=observe, tol=1e-4, **run)
print("\nEnergy at t = 100, 1000 and 10,000:", theory["energy"].sel(t=[100, 1000, 1e4]).values.round(4))

figure, axes = plt.subplots(1, 4, figsize=(14, 3.3), layout="constrained")
rk.plot_two_times(theory, t0=waits, ax=axes[1:])
axes[2].set(yscale="log")
axes[0].semilogx(times[1:], theory["energy"][1:], color="k", label="N = ∞")
for size, shade in zip((12, 24, 48), plt.colormaps["Blues"]([0.45, 0.7, 0.95]), strict=True):
    early = rk.simulate(glass, t=[0.1, 0.3, 1, 3], observe={"energy": energy / rk.N}, N=size, samples=16, rng=0, **run)
    mean, error = early["energy"].mean("sample"), early["energy"].std("sample", ddof=1) / 4
    axes[0].errorbar(early["t"], mean, error, fmt="o", color=shade, markerfacecolor="white", label=f"N = {size}")
axes[0].set(xlabel="$t$", ylabel="energy")
axes[0].legend(frameon=False)
axes[0].set_title("Small samples lag behind, less so as N grows", loc="left", fontsize="medium")

path = Path(__file__).parent / "figures" / "mixed_aging.png"
path.parent.mkdir(exist_ok=True)
figure.savefig(path, dpi=150)
print(f"\nWrote {path}")
