"""Du, Behera, Rao and Vaikuntanathan, "Sequential pattern retrieval", eqs. 1-3: discrete spins under both kernels."""

from pathlib import Path

import matplotlib.pyplot as plt
import numpy as np
import sympy as sp

import replicatk as rk

lam, tau = sp.symbols("lam tau", positive=True)
s, xi = rk.Spins("s"), rk.Patterns("xi", count=10, values=(-1, 1))
m, mu = rk.overlap("m", xi, s), xi.index("mu")
kernels = {"exponential": sp.exp(-rk.t / tau) / tau, "box": sp.Piecewise((1 / tau, rk.t < tau), (0, True))}
# Where lam·k/tau is whole, the box makes the field vanish exactly, and fluctuations decide. These values avoid that.
strengths = {"exponential": [0.6, 1.05, 1.1, 1.2, 1.35, 1.5], "box": [0.6, 1.05, 1.2, 1.5, 1.9, 2.4, 2.9]}

figure, axes = plt.subplots(2, 2, figsize=(11, 5.6), width_ratios=(2.4, 1), layout="constrained")
for (name, kernel), (left, right) in zip(kernels.items(), axes, strict=True):
    field = rk.Sum(xi[mu] * m[mu] + lam * xi[mu + 1] * rk.delayed(m[mu], kernel), mu)
    model = rk.SpinDynamics(s, field, update="parallel")
    print(f"\nThe {name} kernel\n{rk.hierarchy(model)}\n\nSteps per pattern at tau = 8, and the samples that cycle:")

    run = {"t": np.arange(701), "initial": {s: xi[0]}, "tau": 8}
    theory, simulated = [], []
    for value in strengths[name]:
        infinite = rk.cycle(rk.evolve(model, lam=value, **run))
        cycling = [
            one for one in rk.cycle(rk.simulate(model, N=400, samples=8, rng=0, lam=value, **run)).samples if one
        ]
        theory.append(infinite.time_per_pattern)
        simulated.append(np.mean([one.time_per_pattern for one in cycling]) if cycling else np.nan)
        print(f"lam = {value:4}: {theory[-1]:5.1f} at N = oo, {simulated[-1]:5.1f} at N = 400 ({len(cycling)} of 8)")
    right.plot(strengths[name], theory, "s", markersize=4, label="N = ∞")
    right.plot(strengths[name], simulated, "o", markerfacecolor="white", label="N = 400")
    right.set(xlabel=r"$\lambda$", ylabel="steps per pattern")
    right.legend(frameon=False)

    # The memory nears its threshold slowly, so a crosstalk of order 1/√N brings a transition well forward.
    run |= {"t": np.arange(61), "lam": 1.2}
    rk.compare(rk.evolve(model, **run), rk.simulate(model, N=10**6, rng=0, **run)).plot(left)
    left.set_title(f"{name} kernel, λ = 1.2", loc="left", fontsize="medium")
axes[0, 1].set_title("Crosstalk shortens the visits", loc="left", fontsize="medium")

path = Path(__file__).parent / "figures" / "delayed_spins.png"
path.parent.mkdir(exist_ok=True)
figure.savefig(path, dpi=150)
print(f"\nWrote {path}")
