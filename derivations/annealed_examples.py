"""Learning with partially annealed examples, which carries the idea of Dotsenko, Franz and Mézard to a perceptron.

A student with weights ±1 learns the labels of a frozen teacher, at the cost of 1 for each error. The examples drift
slowly at the temperature T/n, so their law is tilted by Zⁿ. At n > 0 they move to where the student gets them right,
and at n < 0 to where it fails. The simulation lets them drift, and uses no replicas. At N = 32 the overlaps
still lie about 0.01 above the theory, at n = 0 too.
"""

from pathlib import Path

import matplotlib.pyplot as plt
import numpy as np
import sympy as sp

import replicatk as rk

N, alpha = rk.N, sp.Symbol("alpha", positive=True)
s, teacher = rk.Spins("s"), rk.RandomVector("t", values=(-1, 1), frozen=True)
xi = rk.Patterns("xi", alpha * N, condensed=0)
mu = xi.index("mu")
output, label = xi[mu] @ s / sp.sqrt(N), sp.sign(xi[mu] @ teacher / sp.sqrt(N))
errors = rk.Sum(sp.Piecewise((1, label * output < 0), (0, True)), mu)
H = rk.Hamiltonian(errors)
H.explain()
print(f"\n{rk.replicate(H).ansatz(steps=0)}\n")

observe = {"training error": errors / (alpha * N)}
figure, axes = plt.subplots(1, 3, figsize=(11, 3.6), layout="constrained")
for number, load in enumerate((0.5, 1.5)):
    point = {"T": 1, "alpha": load, "observe": observe}
    theory = rk.solve(H, along={"n": np.linspace(-2, 2, 21)}, near="uninformed", **point)
    runs = [rk.monte_carlo(H, N=32, n=n, rng=k, samples=8, duration=24, **point) for k, n in enumerate((-2, 2))]
    runs.append(rk.monte_carlo(H, N=32, samples=64, sweeps=400, rng=2, **point))
    comparison = rk.compare(theory, runs, names=["training error", "M", "q"])
    print(f"alpha = {load}: {comparison}\n")
    for ax, name in zip(axes, comparison.theory, strict=True):
        comparison.plot(ax, names=name, color=f"C{number}", label=rf"$\alpha = {load}$", legend=ax is axes[0])
axes[1].set_ylabel("$M$, the overlap with the teacher")
axes[2].set_ylabel("$q$, the overlap of two students")
figure.suptitle("Examples that drift against the student ($n < 0$) or with it ($n > 0$), at $T = 1$", fontsize="medium")

path = Path(__file__).parent / "figures" / "annealed_examples.png"
path.parent.mkdir(exist_ok=True)
figure.savefig(path, dpi=150)
print(f"Wrote {path}")
