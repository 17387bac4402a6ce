"""The phase diagram of compressed sensing: αN exact measurements of a signal with ρN Gaussian entries.

Basis pursuit takes the solution with the least Σ|w|. The posterior knows the law of the signal, and singles it out as
soon as α > ρ. Message passing on that posterior needs more measurements, but fewer than basis pursuit does.
"""

from pathlib import Path

import matplotlib.pyplot as plt
import numpy as np
import sympy as sp

import replicatk as rk

N, (alpha, rho) = rk.N, sp.symbols("alpha rho", positive=True)
law = {"values": (0, 1), "weights": (1 - rho, rho)}
signal = rk.RandomVector("t", frozen=True).map(lambda a, b: a * b, rk.RandomVector("support", frozen=True, **law))
xi = rk.Patterns("xi", alpha * N, condensed=0)
mu = xi.index("mu")


def fitting(vector):
    measured, predicted = (xi[mu] @ x / sp.sqrt(N) for x in (signal, vector))
    return rk.Sum(sp.Piecewise((0, sp.Eq(predicted, measured)), (sp.oo, True)), mu)


w = rk.Vector("w")
sparse = w.map(lambda a, b: a * b, rk.Spins("on", **law))
pursuit = rk.Hamiltonian(fitting(w) + w.map(sp.Abs).sum())
posterior = rk.Hamiltonian(fitting(sparse) + w @ w / 2)
pursuit.explain()
print(f"\n{rk.replicate(pursuit).ansatz(steps=0)}\n")

figure, (phases, cut) = plt.subplots(1, 2, figsize=(10.5, 4.2), layout="constrained")
methods = {
    "basis pursuit": (pursuit, {"T": 0}, "C0"),
    "message passing (AMP)": (posterior, {"T": 1, "near": "uninformed"}, "C1"),
    "posterior": (posterior, {"T": 1}, "black"),
}
densities = [0.02, 0.04, 0.08, 0.13, 0.2, 0.3, 0.4, 0.5, 0.6, 0.7, 0.8]
regions = {"both methods": (0.2, 0.8), "AMP\nonly": (0.2, 0.43), "hard": (0.5, 0.6), "impossible": (0.45, 0.25)}
phases.set(xlim=(0.02, 0.8), ylim=(0, 1))
for name, (model, options, colour) in methods.items():
    along = {rho: densities if name != "posterior" else [0.02, 0.4, 0.8]}
    line = rk.phase_diagram(model, "recovery", vary=alpha, between=(0.01, 0.99), along=along, **options)
    print(f"{name} recovers the signal at rho = 0.4 from alpha = {line['recovery'].sel(rho=0.4).item():.6f}")
    line.plot(
        phases, transpose=True, trace=False, regions=regions if name == "posterior" else {}, color=colour, label=name
    )

# The fewest measurements with which basis pursuit finds the signal, by bisection in each sample.
SIZE, SAMPLES = 100, 6
observe = {"squared error": (w - signal) @ (w - signal) / N}
for density in (0.1, 0.3, 0.5, 0.7):
    needed = []
    for k in range(SAMPLES):
        drawn, low, high = rk.draw_disorder(pursuit, N=SIZE, alpha=1, rho=density, rng=0, sample=k), 0, SIZE
        while high - low > 2:
            count = (low + high) // 2
            run = rk.minimize(pursuit, disorder=drawn | {"xi": drawn["xi"][:count]}, observe=observe, rho=density)
            low, high = (low, count) if run["squared error"] < 1e-8 else (count, high)
        needed.append((low + high) / 2 / SIZE)
    error, name = np.std(needed, ddof=1) / np.sqrt(SAMPLES), f"N = {SIZE}" if density == 0.1 else None
    phases.errorbar(density, np.mean(needed), error, fmt="oC0", markerfacecolor="white", markersize=4, label=name)
phases.legend(frameon=False, loc="lower right", fontsize="small")

jump = rk.transition(posterior, "recovery", vary=alpha, between=(0.35, 0.6), T=1, rho=0.3, near="uninformed")
loads = np.sort([*np.linspace(0.04, 0.8, 39), *(jump.parameters["alpha"] + np.array([-0.008, -0.001, 0.001]))])
simulated = [0.1, 0.2, 0.3, 0.4, 0.56, 0.68, 0.78]
point = {"T": 0, "rho": 0.3, "observe": observe}
runs = [rk.minimize(pursuit, N=200, alpha=x, samples=6, rng=k, **point) for k, x in enumerate(simulated)]
comparison = rk.compare(rk.solve(pursuit, along={alpha: loads}, **point), runs, names="squared error")
comparison.plot(cut, color="C0", label="basis pursuit, N = 200")

# The mean of a posterior has half the squared error of a sample from it.
point = {"T": 1, "rho": 0.3, "observe": {"squared error": (sparse - signal) @ (sparse - signal) / N}}
theory = rk.solve(posterior, along={alpha: loads}, near="uninformed", **point)
cut.plot(loads, theory["squared error"] / 2, "C1", linewidth=1.2, label="message passing, N = 1000")
for k, load in enumerate(simulated):
    last = rk.amp(posterior, N=1000, alpha=load, samples=6, rng=k, iterations=60, **point)["squared error"][:, -1]
    cut.errorbar(load, last.mean(), last.std(ddof=1) / np.sqrt(6), fmt="oC1", markerfacecolor="white", markersize=4)
cut.legend(handles=[x for x in cut.lines if "N =" in x.get_label()], frameon=False, fontsize="small")
cut.set_title(r"At $\rho = 0.3$: theory (lines) and samples (circles)", loc="left", fontsize="medium")

path = Path(__file__).parent / "figures" / "compressed_sensing.png"
path.parent.mkdir(exist_ok=True)
figure.savefig(path, dpi=150)
print(f"\nWrote {path}")
