"""A² is negative semidefinite for any antisymmetric A, but −A²ξ is not parallel to ξ: the cosine tends to 1/√2."""

from pathlib import Path

import matplotlib.pyplot as plt
import numpy as np
import sympy as sp

import replicatk as rk
from replicatk import N

xi, A = rk.RandomVector("xi"), rk.RandomMatrix("A", "antisymmetric")
image = -(A**2) @ xi

report = rk.verify.negative_semidefinite(A**2)
assert report.proved
print(report)
print(rk.verify.nonnegative(xi @ image), end="\n\n")

# Two vectors are parallel where Cauchy and Schwarz's inequality is an equality.
along, lengths = (xi @ image) ** 2, (xi @ xi) * (image @ image)
try:
    rk.verify.identity(along, lengths)
except rk.verify.Counterexample as error:
    print(error)
    print(f"There, -A**2 @ xi = {list(error.example.value(image))}\n")
else:
    raise AssertionError("the claim should have been refuted")

limit = sp.sqrt(rk.average(along / lengths, planar=True))
ratio = sp.sqrt(sp.factor(rk.average(along) / rk.average(lengths)))
print(f"The cosine tends to {limit}. From the exact averages of its squared parts it is {ratio}.")

rng, sizes, quantiles = np.random.default_rng(0), np.unique(np.geomspace(2, 1000, 15).round().astype(int)), []
for size in sizes:
    upper = np.triu(rng.standard_normal((max(4, 4000 // size), size, size)), 1)
    matrices, patterns = upper - upper.transpose(0, 2, 1), rng.standard_normal((len(upper), size, 50))
    images = -matrices @ (matrices @ patterns)
    cosines = (patterns * images).sum(axis=1) / np.linalg.norm(patterns, axis=1) / np.linalg.norm(images, axis=1)
    quantiles.append(np.quantile(cosines, [0.1, 0.5, 0.9]))
low, median, high = np.transpose(quantiles)

figure, ax = plt.subplots(figsize=(6.5, 4), layout="constrained")
ax.fill_between(sizes, low, high, color="C0", alpha=0.15, linewidth=0, label="80% of the samples")
ax.plot(sizes, median, "o", color="C0", label="median")
smooth = np.geomspace(2, 1000, 200)
ax.plot(smooth, sp.lambdify(N, ratio)(smooth), color="C1", label="ratio of exact averages")
ax.axhline(1, color="0.4", linestyle=":", label="parallel, as claimed")
ax.axhline(float(limit), color="k", linestyle="--", linewidth=1, label=r"$1/\sqrt{2}$")
ax.set(xscale="log", xlabel="$N$", ylabel=r"cosine between $\xi$ and $-A^2\xi$", ylim=(0.4, 1.03))
ax.legend(frameon=False, ncols=2, loc="lower right")

path = Path(__file__).parent / "figures" / "verified_identities.png"
path.parent.mkdir(exist_ok=True)
figure.savefig(path, dpi=150)
print(f"Wrote {path}")
