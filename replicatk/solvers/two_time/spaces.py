"""Random numbers as their coefficients on Gaussian sources."""

import numpy as np

from replicatk.solvers.two_time.budget import Budget

# The number of the source that is the constant 1.
ONE = 0


class Full(Exception):
    """A space needs room for more sources."""

    def __init__(self, space: "Space") -> None:
        self.space = space


class Space:
    """Sources are independent and of unit variance, unless they belong to a `SourceFamily` or are `silent`.

    In a chain of patterns each place has sources of its own. A vector then holds the coefficients of one
    pattern on the sources of a ring of `places` neighbours, with the place running fastest and its own first.
    """

    def __init__(self, capacity: int, budget: Budget, places: int = 1) -> None:
        self.capacity, self.budget, self.places = capacity, budget, places
        self.length, self.used = capacity * places, ONE + 1
        self.families: list[SourceFamily] = []
        # Sources of variance 0, whose coefficients are responses.
        self.silent: list[int] = []

    @property
    def width(self) -> int:
        return self.used * self.places

    def new_source(self) -> int:
        if self.used == self.capacity:
            raise Full(self)
        self.used += 1
        return self.used - 1

    def vector(self, sources: int | np.ndarray, coefficients: float | np.ndarray = 1.0) -> np.ndarray:
        vector = np.zeros(self.length)
        vector[sources * self.places] = coefficients
        return vector

    def coefficients(self, vector: np.ndarray, sources: np.ndarray) -> np.ndarray:
        return vector[sources * self.places]

    def shifted(self, vector: np.ndarray, shift: int) -> np.ndarray:
        return np.roll(vector.reshape(self.capacity, self.places), shift, axis=1).ravel()

    def weighted(self, vector: np.ndarray) -> np.ndarray:
        """The covariance of the vector with each source."""
        if not self.families and not self.silent:
            return vector
        result = vector.reshape(self.capacity, self.places).copy()
        result[self.silent] = 0
        for family in self.families:
            if count := len(family.sources):
                result[family.sources] = family.covariances[:count, :count] @ result[family.sources]
                self.budget.work += count**2 * (1 + self.places / 8)  # a product of matrices reads each number once
        return result.ravel()


class SourceFamily:
    """Sources that are correlated with one another."""

    def __init__(self, space: Space) -> None:
        self.space, self.sources, self.covariances = space, np.empty(0, int), np.zeros((0, 0))
        space.families.append(self)

    def add(self, covariances: np.ndarray) -> np.ndarray:
        """A source with these covariances with the others and, last, with itself."""
        count, source = len(self.sources), self.space.new_source()
        if count == len(self.covariances):
            self.space.budget.bytes -= self.covariances.nbytes
            self.covariances = np.pad(self.covariances, (0, 64 + count // 4))
            self.space.budget.bytes += self.covariances.nbytes
        self.covariances[count, : count + 1] = self.covariances[: count + 1, count] = covariances
        self.sources = np.append(self.sources, source)
        return self.space.vector(source)
