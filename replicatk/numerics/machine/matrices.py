"""Eigenvalues and linear systems of small matrices, by LAPACK."""

from replicatk.numerics.machine.layout import Machine, copy, fill
from replicatk.numerics.machine.words import INFINITE, NOT_A_NUMBER, call_fortran, is_finite, take
from replicatk.numerics.portable import Matrix, Vector

# LAPACK's options for no vectors and for all of them.
NO_VECTORS, ALL_VECTORS = ord("N"), ord("A")
# A singular value below this belongs to a mode that all but vanishes.
SOFT = 1e-9


def are_finite(numbers: Vector) -> bool:
    total = 0.0
    for i in range(len(numbers)):
        total += numbers[i]
    return is_finite(total)


def eigenvalues(machine: Machine, matrix: Matrix, reals: Vector, imaginaries: Vector, memory: Vector) -> None:
    size = len(matrix)
    fill(imaginaries, 0.0)
    if not are_finite(matrix.ravel()):
        fill(reals, NOT_A_NUMBER)
    elif size < 2:
        copy(matrix.ravel(), reals)
    else:
        own, work = take(memory, (size * size,))
        copy(matrix.ravel(), own)
        call_fortran(
            machine.dgeev,
            (NO_VECTORS, NO_VECTORS, size, own, size, reals, imaginaries, work, 1, work, 1, work, 8 * size, 0),
        )


def lowest_eigenvalue(machine: Machine, matrix: Matrix, memory: Vector) -> float:
    """The least real part, which is infinite for a matrix without entries."""
    parts, memory = take(memory, (2, len(matrix)))
    eigenvalues(machine, matrix, parts[0], parts[1], memory)
    lowest = parts[0, 0] if len(matrix) else INFINITE
    for k in range(len(matrix)):
        lowest = min(lowest, parts[0, k])
    return lowest


def solve_linear(machine: Machine, matrix: Matrix, vector: Vector, noise: float, out: Vector, memory: Vector) -> None:
    """It overwrites the matrix. Along a soft mode, as at a bifurcation, `noise` in the vector is not amplified."""
    size = len(matrix)
    fill(out, 0.0)
    if size == 0 or not are_finite(matrix.ravel()):
        return
    singular, memory = take(memory, (size,))
    left, memory = take(memory, (size, size))
    right, work = take(memory, (size, size))
    if size == 1:
        singular[0], left[0, 0], right[0, 0] = abs(matrix[0, 0]), 1.0 if matrix[0, 0] > 0 else -1.0, 1.0
    else:
        # LAPACK sees the transpose. So the left singular vectors come as columns, and the right ones as rows.
        call_fortran(
            machine.dgesvd,
            (ALL_VECTORS, ALL_VECTORS, size, size, matrix, size, singular, right, size, left, size, work, 8 * size, 0),
        )
    for k in range(size):
        along = 0.0
        for i in range(size):
            along += vector[i] * left[i, k]
        if singular[k] >= SOFT or (singular[k] > 0 and abs(along) >= noise):
            for i in range(size):
                out[i] += along / singular[k] * right[k, i]
