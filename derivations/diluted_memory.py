"""A model from no catalogue: one memory in three-state neurons, with synaptic noise that is partially annealed.

The neurons may fall silent, at a gain D. The memory has a pair and a four-neuron term, and its pattern is frozen.
The noise couples pairs and triples.
"""

from pathlib import Path

import matplotlib.pyplot as plt
import numpy as np
import sympy as sp

import replicatk as rk

D = sp.Symbol("D", real=True)
s = rk.Spins("s", values=(-1, 0, 1))
m = rk.overlap("m", rk.RandomVector("xi", values=(-1, 1), frozen=True), s)
J, K = rk.RandomMatrix("J", "symmetric", scale=0.3), rk.RandomTensor("K", order=3, scale=0.1)
H = rk.Hamiltonian(-rk.N * (m**2 / 2 + m**4 / 20) - s @ J @ s / 2 - K(s) + D * s @ s)
H.explain()

rs = rk.replicate(H).ansatz(steps=0)
print(f"\n{rs}\n\n{rk.solve(rs, T=0.4, n=-1, D=0.2)}")

figure, (diagram, recall) = plt.subplots(1, 2, figsize=(10, 4), layout="constrained")
along = {"D": np.linspace(0, 0.6, 13)}
lines = rk.phase_diagram(rs, ["continuous", "first_order"], vary="T", between=(0.1, 0.8), along=along)
lines.plot(diagram, transpose=True, regions={"recall": (0.2, 0.35), "no recall": (0.47, 0.6)})
diagram.set(title="The equilibrium at $n = 0$")

temperatures = np.concatenate([np.linspace(0.15, 0.55, 17), np.linspace(0.56, 0.61, 11), [0.8]])
for n in (-2, 0, 2):
    solutions = [rk.solve(rs, T=T, n=n, D=0.2) for T in temperatures]
    recall.plot(temperatures, [x.m if x.stable else np.nan for x in solutions], label=f"$n = {n}$")
recall.set(title="Recall at $D = 0.2$, as far as it is stable", xlabel="$T$", ylabel="$m$")
recall.legend(frameon=False)

path = Path(__file__).parent / "figures" / "diluted_memory.png"
path.parent.mkdir(exist_ok=True)
figure.savefig(path, dpi=150)
print(f"\nWrote {path}")
