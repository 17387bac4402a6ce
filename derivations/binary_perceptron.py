"""The perceptron with weights ±1: how many random labels it stores, and when it finds a teacher.

Random labels can be stored until the entropy of the solutions vanishes. The labels of a teacher leave only the teacher
from a larger α on. Message passing finds it later still, and between the two lies the hard phase.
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


def perceptron(margin, cost=sp.oo):
    return rk.Hamiltonian(rk.Sum(sp.Piecewise((0, margin >= 0), (cost, True)), mu))


# A random label can be absorbed in the sign of its example.
storage, student = perceptron(output), perceptron(label * output)
student.explain()
print(f"\n{rk.replicate(student).ansatz(steps=0)}\n")

search, symmetric = {"vary": alpha, "T": 1}, rk.replicate(storage).ansatz(steps=0)
capacity = rk.transition(symmetric, "zero_entropy", between=(0.5, 1), **search).parameters["alpha"]
possible = rk.transition(student, "recovery", between=(1, 2), **search).parameters["alpha"]
easy = rk.transition(student, "recovery", between=(1, 2), near="uninformed", **search).parameters["alpha"]
print(f"Random labels are stored up to alpha = {capacity:.6f}.")
print(f"The teacher is the only solution from alpha = {possible:.6f}, and message passing finds it from {easy:.6f}.")

figure, (room, learning) = plt.subplots(1, 2, figsize=(10, 3.9), layout="constrained")
cases = {"random labels": (symmetric, output, capacity), "a teacher": (student, label * output, possible)}
for number, (name, (model, margin, end)) in enumerate(cases.items()):
    loads = np.linspace(0.02, end - 1e-3, 20)
    entropy = rk.solve(model, T=1, along={alpha: loads})["entropy"]
    room.plot([*loads, 1.6], [*entropy, 0], color=f"C{number}", label=name)
    # A small sample may have no solution. A finite cost at a low T counts them too, and then gives Z < 1.
    counting = perceptron(margin, cost=1)
    for count in range(4, 28, 4):
        load, seeds = count / 18, range(12 * count, 12 * count + 12)
        runs = [rk.enumerate_states(counting, N=18, T=0.05, alpha=load, samples=1, rng=k) for k in seeds]
        entropies = np.array([max(-run["f"] / 0.05, 0) for run in runs])
        error = entropies.std(ddof=1) / np.sqrt(len(entropies))
        room.errorbar(load, entropies.mean(), error, fmt="o", color=f"C{number}", markerfacecolor="white", markersize=4)
    room.text(end, -0.05, f"{end:.3f}", ha="center", color=f"C{number}")
room.set(xlabel=r"$\alpha$", ylabel="entropy of the solutions", xlim=(0, 1.6), ylim=(-0.07, 0.72))
room.legend(frameon=False, title="theory, and enumeration at N = 18")

loads = np.sort([*np.linspace(0.02, 1.9, 48), possible - 1e-3, possible + 1e-3, easy - 1e-3, easy + 1e-3])
simulated = [0.22, 0.46, 0.7, 0.94, 1.18, 1.38, 1.62, 1.82]
uninformed = rk.solve(student, T=1, along={alpha: loads}, near="uninformed")
runs = [rk.amp(student, N=1000, T=1, alpha=x, samples=6, rng=k, iterations=60) for k, x in enumerate(simulated)]
rk.compare(uninformed, runs, names="M").plot(learning, color="C1", label="message passing", legend=False)
learning.plot(loads, rk.solve(student, T=1, along={alpha: loads})["M"], "k--", linewidth=1, label="equilibrium")
learning.axvspan(possible, easy, color="0.92", zorder=0)
for name, middle in {"no perfect learning": 0.8, "hard": (possible + easy) / 2, "easy": 1.7}.items():
    learning.text(middle, 0.1, name, ha="center")
learning.set(ylabel="$M$, the overlap with the teacher", xlim=(0, 1.9), ylim=(0, 1.04))
learning.legend(frameon=False, loc="upper left")

path = Path(__file__).parent / "figures" / "binary_perceptron.png"
path.parent.mkdir(exist_ok=True)
figure.savefig(path, dpi=150)
print(f"\nWrote {path}")
