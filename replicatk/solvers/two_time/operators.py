"""Large disorder in a population, of which only the directions that a run visits are ever drawn.

The operands are orthonormalised, and each new direction gets a white source. The memory is then a correlation with the
earlier sources, which needs no derivative and no inverse. In a population of M members each such correlation carries a
noise of 1/√M, and together they would add (directions)/M to every variance. So the sources are drawn from their law
given those correlations. The products then have the law that they have in a system of M sites, with its bias of order
1/M.
"""

import math
from typing import Protocol

import numpy as np
from numpy.polynomial import Polynomial

from replicatk.codegen.backends import Backend, BackendArray
from replicatk.solvers.two_time.budget import Budget
from replicatk.solvers.two_time.motion import horner

# The terms of a tensor's core. With fewer than there are directions its rank is low, and its bias shows.
_CORE_TERMS = 1024


class Host(Protocol):
    """The population that an operator acts on."""

    backend: Backend
    budget: Budget
    size: int
    cut: float

    def source(self, length: int) -> BackendArray:
        """Gaussian entries of the variance 1/`size`."""
        ...


class _Stack:
    """A growing list of vectors. Single precision is far finer than a population, and halves what a product reads."""

    def __init__(self, host: Host, length: int) -> None:
        self._xp, self._budget, self.length = host.backend.xp, host.budget, length
        self._room = self.rows = self._xp.empty((0, length), dtype=np.float32)

    def append(self, vector: BackendArray) -> None:
        count = len(self.rows)
        if count == len(self._room):
            self._room = self._xp.empty((32 + count * 3 // 2, self.length), dtype=np.float32)
            self._room[:count] = self.rows
        self._room[count] = vector
        self.rows = self._room[: count + 1]
        self._budget.bytes += 6 * self.length  # with the room to grow

    def products(self, vector: BackendArray) -> BackendArray:
        self._budget.work += self.rows.size / 2
        return self.rows @ vector

    def combination(self, weights: BackendArray) -> BackendArray:
        self._budget.work += self.rows.size / 2
        return weights @ self.rows


class _Basis(_Stack):
    def __init__(self, host: Host, length: int) -> None:
        super().__init__(host, length)
        self._cut = host.cut

    def expanded(self, vector: BackendArray) -> tuple[float, BackendArray, BackendArray | None]:
        """The length of a vector, the coordinates of its direction, and a new unit vector if the last is along one."""
        length = math.sqrt(float(vector @ vector))
        direction = self._xp.asarray(vector * (1 / length if length else 0), dtype=np.float32)
        coordinates = self.products(direction)
        rest = direction - self.combination(coordinates)
        if not float(rest @ rest) > self._cut**2:
            return length, coordinates, None
        rest -= self.combination(self.products(rest))  # what rounding has left
        norm = self._xp.sqrt(rest @ rest)
        return length, self._xp.concatenate([coordinates, norm.reshape(1)]), rest / norm


class Matrix:
    """It keeps the images of the directions that it has met. Its entries have the variance spread²/sites.

    `transposed` has the directions and images of the same matrix from the other side, and `symmetry` is the correlation
    of its entries with those.
    """

    def __init__(self, host: Host, lengths: tuple[int, int], spread: float, symmetry: float) -> None:
        self._host, self._spread, self._symmetry = host, spread, symmetry
        self.basis, self.images = _Basis(host, lengths[0]), _Stack(host, lengths[1])
        self.transposed = self.basis, self.images

    def __call__(self, operand: BackendArray) -> BackendArray:
        length, coordinates, direction = self.basis.expanded(operand)
        if direction is not None:
            image, (basis, images), eta = self._host.source(self.images.length), self.transposed, self._symmetry
            if eta:
                # Given its mirror image a, an entry has the mean η a and the variance 1 − η².
                known = eta * images.products(direction)
                image += basis.combination(known - (1 - math.sqrt(1 - eta**2)) * basis.products(image))
                if basis is self.basis:  # the diagonal entry, which vanishes for an antisymmetric matrix
                    image += (math.sqrt(1 + eta) - 1) * (direction @ image) * direction
            self.basis.append(direction)
            self.images.append(image)
        product = self._host.backend.xp.asarray(self.images.combination(coordinates), dtype=float)
        return product * (self._spread * length)


def _with_room(table: np.ndarray, rows: int, columns: int = 0) -> np.ndarray:
    sizes = zip((rows, columns), table.shape, strict=True)
    growth = [(0, 32 + needed // 2 if needed > size else 0) for needed, size in sizes]
    return np.pad(table, growth) if any(after for _, after in growth) else table


class TensorOperator:
    """The gradient of a tensor. It is linear in a power of its operand, and those powers are orthonormalised.

    They are known only by their products f′(C), so this is a Cholesky factorisation, without the operands that add
    little. The sources give the entries that have one index outside the span of the operands. The others, the *core*,
    are a sum of products of random linear forms, which has their covariance. When a new direction joins the span, the
    core is corrected to agree with the sources along it.
    """

    def __init__(self, host: Host, order: int, covariance: Polynomial, feedback: Polynomial) -> None:
        self._host, self._order, self._covariance, self._feedback = host, order, covariance.coef, feedback.coef
        self._basis, self._sources = _Basis(host, host.size), _Stack(host, host.size)
        self._core_scale = math.sqrt(covariance(1) / order / host.size / _CORE_TERMS)
        # For each operand that is kept: its coordinates, its row of the inverse factor, the derivatives of the core by
        # its linear forms, and what the core has put along the later directions in the place of its source.
        self._kept, self._inverse, self._overlap = np.zeros((0, 0)), np.zeros((0, 0)), np.zeros((0, 0))
        self._slopes = np.zeros((0, order * _CORE_TERMS))
        # For each direction, its coefficient in each linear form.
        self._forms = np.zeros((0, order * _CORE_TERMS))

    def __call__(self, operand: BackendArray) -> BackendArray:
        host, xp, root = self._host, self._host.backend.xp, math.sqrt(self._host.size)
        length, coordinates, direction = self._basis.expanded(operand)
        own = host.backend.to_host(coordinates).astype(float) * (length / root)
        count, span = len(self._sources.rows), len(own)
        self._kept, self._overlap = (_with_room(x, count + 1, span) for x in (self._kept, self._overlap))
        self._inverse = _with_room(self._inverse, count + 1, count + 1)
        self._slopes = _with_room(self._slopes, count + 1)
        kept, inverse, overlap = self._kept[:count, :span], self._inverse[:count, :count], self._overlap[:count, :span]
        host.budget.work += 4 * kept.size + 3 * inverse.size + 3 * self._forms.size
        if direction is not None:
            self._basis.append(direction)
            self._forms = _with_room(self._forms, span)
            self._forms[span - 1] = root * host.backend.to_host(host.source(self._forms.shape[1]))
            overlap[:, -1] = inverse @ (self._slopes[:count] @ self._forms[span - 1])

        overlaps, slopes = kept @ own, self._core_slopes(own)
        shares, variance = inverse @ horner(self._covariance, overlaps), horner(self._covariance, own @ own)
        correlations = host.backend.to_host(self._sources.products(xp.asarray(operand, dtype=np.float32))) / root
        memory = ((correlations - overlap @ own) @ inverse * horner(self._feedback, overlaps)) @ kept
        within_span = memory + self._forms[:span] @ slopes - shares @ overlap
        if (rest := variance - shares @ shares) > host.cut**2 * variance:
            self._kept[count, :span], self._slopes[count] = own, slopes
            self._inverse[count, : count + 1] = np.append(-shares @ inverse, 1) / math.sqrt(rest)
            shares, source = np.append(shares, math.sqrt(rest)), host.source(host.size)
            self._sources.append(source - self._basis.combination(self._basis.products(source)))
        total = self._sources.combination(xp.asarray(shares, dtype=np.float32))
        total += self._basis.combination(xp.asarray(within_span, dtype=np.float32))
        return xp.asarray(total, dtype=float) * root

    def _core_slopes(self, coordinates: np.ndarray) -> np.ndarray:
        """The derivative of the core by each of its linear forms: the product of the others in the same term."""
        forms = (coordinates @ self._forms[: len(coordinates)]).reshape(self._order, _CORE_TERMS)
        others = [np.delete(forms, k, axis=0).prod(axis=0) for k in range(self._order)]
        return self._core_scale * np.concatenate(others)
