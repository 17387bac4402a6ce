"""A model from no catalogue: one memory in three-state neurons, with synaptic noise that is partially annealed.

The neurons may fall silent, at a gain D. The memory has a pair and a four-neuron term, and its pattern is frozen.
The noise couples pairs and triples. The figure goes to derivations/figures/.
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
along = {"D": np.concatenate([np.linspace(0, 0.45, 7), [0.475, 0.495, 0.5], np.linspace(0.51, 0.55, 5)])}
rk.phase_diagram(rs, ["continuous", "first_order"], vary="T", between=(0.05, 1), along=along).plot(
    diagram, transpose=True
)
diagram.set(title="Recall is the equilibrium below the lines, at n = 0", xlim=(0, 0.6), ylim=(0, 0.8))

temperatures = np.concatenate([np.linspace(0.15, 0.55, 17), np.linspace(0.56, 0.61, 11), [0.8]])
for n in (-2, 0, 2):
    solutions = [rk.solve(rs, T=T, n=n, D=0.2) for T in temperatures]
    recall.plot(temperatures, [x.m if x.stable else np.nan for x in solutions], label=f"n = {n}")
recall.set(title="Stable recall at D = 0.2", xlabel="T", ylabel="m")
recall.legend(frameon=False)

path = Path(__file__).parent / "figures" / "diluted_memory.png"
path.parent.mkdir(exist_ok=True)
figure.savefig(path, dpi=150)
print(f"\nWrote {path}")
