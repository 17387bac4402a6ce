"""Small linear systems, by Gaussian elimination with partial pivoting. A singular one gives NaN or infinity."""

from replicatk.numerics.portable import Integers, Matrix, Vector, serial


@serial
def factorise(matrix: Matrix, pivots: Integers, size: int) -> None:
    """Replace the leading block of the matrix by its LU factors."""
    for k in range(size):
        best = k
        for i in range(k + 1, size):
            if abs(matrix[i, k]) > abs(matrix[best, k]):
                best = i
        pivots[k] = best
        for j in range(k, size):
            swapped = matrix[k, j]
            matrix[k, j] = matrix[best, j]
            matrix[best, j] = swapped
        for i in range(k + 1, size):
            if matrix[i, k] != 0:
                matrix[i, k] = matrix[i, k] / matrix[k, k]
                for j in range(k + 1, size):
                    matrix[i, j] -= matrix[i, k] * matrix[k, j]


@serial
def solve(factors: Matrix, pivots: Integers, size: int, x: Vector) -> None:
    """Replace the right-hand side `x` by the solution."""
    for k in range(size):
        swapped = x[pivots[k]]
        x[pivots[k]] = x[k]
        x[k] = swapped
        for i in range(k + 1, size):
            x[i] -= factors[i, k] * swapped
    for step in range(size):
        k = size - 1 - step
        for j in range(k + 1, size):
            x[k] -= factors[k, j] * x[j]
        x[k] = x[k] / factors[k, k]
