"""Dotsenko, Franz and Mézard, "Partial annealing and overfrustration in disordered systems", section 3.

The SK model at finite n: the replica calculation, the surface in (T, h, n) below which replica symmetry breaks, and
the first-order transition at n = 3.
"""

from pathlib import Path

import matplotlib.pyplot as plt
import numpy as np
import sympy as sp

import replicatk as rk

h = sp.Symbol("h", real=True)
s, J = rk.Spins("s"), rk.RandomMatrix("J", symmetry="symmetric")
H = rk.Hamiltonian(-(s @ J @ s) / 2 - h * s.sum())
H.explain()

action = rk.replicate(H)
print("", *action.steps, sep="\n\n")
rs = action.ansatz(steps=0)
print(f"\nReplica symmetry:\n{rs}\nenergy = {rs.energy}\n<Tr' J**3> = {action.loop(3)} = {rs.loop(3)}")

near_critical, cold = rs.stability_line(T=1, h=0, n=0), rs.stability_line(T=0, h=0)
print(f"\nThe stability surface near T = 1 (eq. 33): {near_critical.lhs} = 0")
print(f"and at h = 0 and low T: {cold.lhs} = {cold.rhs}")

figure, (surface, zero_field, jump) = plt.subplots(1, 3, figsize=(12, 3.9), layout="constrained")
temperatures = 0.02 + 0.975 * np.sin(np.linspace(0, np.pi / 2, 30)) ** 2
for n, colour in zip((-2, -1, -0.5, 0, 0.1, 0.2), plt.colormaps["viridis"](np.linspace(0, 0.9, 6)), strict=True):
    line = rk.phase_diagram(rs, "replicon", vary="h", between=(1e-4, 2.5), along={"T": temperatures}, n=n)
    line.plot(surface, color=colour, linestyle="-", label=f"$n = {n}$")
surface.set(title="Replica symmetry is broken on the left", xlim=(0, 2.5), ylim=(0, 1))
surface.legend(frameon=False, fontsize="small", loc="upper right")

rk.phase_diagram(rs, "replicon", vary="n", between=(0, 1), along={"T": temperatures}, h=0).plot(
    zero_field, transpose=True, color="k", linestyle="-", label="replicon = 0"
)
(kondor,) = sp.solve(near_critical.subs(h, 0), rk.n)
warm, low = np.linspace(0.75, 1, 2), np.linspace(0.005, 0.3, 40)
zero_field.plot(warm, [kondor.subs(rk.T, T) for T in warm], "--", label="asymptote near T = 1")
zero_field.plot(
    low, [sp.nsolve(sp.log(cold.rhs / cold.lhs).subs(rk.T, T), rk.n, 2 * T) for T in low], ":", label="at low T"
)
zero_field.set(title="h = 0: broken below the line", xlim=(0, 1), ylim=(0, 0.36))
zero_field.legend(frameon=False, loc="lower center")

point = {"n": 3, "h": 0}
first_order = rk.transition(rs, "first_order", vary="T", between=(0.9, 1.3), **point)
spinodal = rk.transition(rs, "spinodal", vary="T", between=(0.9, 1.3), near={"q": 1}, **point)
print(
    f"\nThe first-order transition at n = 3:\n{first_order}\nThat solution ends at T = {spinodal.parameters['T']:.9f}"
)
roots = [root for T in np.linspace(0.92, 1.16, 49) for root in rk.branches(rs, T=T, **point)]
for is_stable, label, face in ((True, "stable", "C0"), (False, "unstable", "white")):
    chosen = [root for root in roots if root.stable == is_stable]
    jump.plot([x.parameters["T"] for x in chosen], [x.q for x in chosen], "oC0", ms=4, mfc=face, label=label)
jump.plot([first_order.parameters["T"]] * 2, [first_order.coexisting.q, first_order.q], "C3", label="first order")
jump.set(title="n = 3, h = 0", xlabel="$T$", ylabel="$q$")
jump.legend(frameon=False, loc="center left")

path = Path(__file__).parent / "figures" / "sk_partial_annealing.png"
path.parent.mkdir(exist_ok=True)
figure.savefig(path, dpi=150)
print(f"\nWrote {path}")
