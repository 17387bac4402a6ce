"""The counter-based stream outside a time loop, and large Gaussian arrays that are drawn from it.

An array is drawn row by row. Row r takes the normals of draw r, with the sample and the stream 0, under a key that
belongs to this array alone. So a GPU can draw all rows at once, and gets what the CPU gets up to rounding.
"""

import functools
from collections.abc import Callable
from typing import NamedTuple

import numpy as np

from replicatk.codegen import cache
from replicatk.codegen.backends import BackendArray
from replicatk.codegen.printers.cuda.launch import launch_teams
from replicatk.codegen.printers.cuda.source import library_source
from replicatk.codegen.printers.numba_library import library
from replicatk.codegen.printers.routines import ARRAY
from replicatk.codegen.printers.source import joined
from replicatk.runtime.interrupts import stop_if_cancelled

_KERNELS = """\
extern "C" __global__ void __launch_bounds__(256, 2) draw_rows(
    int rows, int team_size, unsigned long long* meeting,
    real* out, long long size, int width, int is_triangle, long long key, real deviation) {
    const Team team = team_of(team_size, meeting);
    for (int row = team_number(team_size); row < rows; row += team_count(team_size)) {
        const long long first = (long long)row * width;
        const int length = is_triangle ? row : int(size - first < width ? size - first : width);
        normals(team, key, 0, row, 0, deviation, view(out + first, length));
    }
}

// It writes only on and above the diagonal, and reads of other rows only what is below it.
extern "C" __global__ void __launch_bounds__(256, 2) correlate(
    int rows, int team_size, unsigned long long* meeting, real* out, real eta, real fresh) {
    const Team team = team_of(team_size, meeting);
    const auto matrix = view(out, rows, rows);
    for (int i = team_number(team_size); i < rows; i += team_count(team_size))
        for (int j = i + team.rank; j < rows; j += team.size)
            matrix[i][j] = j == i ? 0 : eta * matrix[j][i] + fresh * matrix[i][j];
}"""


@functools.cache
def generators(backend: str) -> tuple[Callable[..., None], Callable[..., None]]:
    """`uniforms` and `normals` of the simulators, in doubles. Unless they are Numba's, they first take `xp`."""
    if backend == "numba":
        module = cache.load(library("float64"))
        module.open_to_python(module.uniforms, module.normals)
    else:
        module = cache.load(joined([["import numpy as np"], *([source] for source in ARRAY["normals"])]))
    return module.uniforms, module.normals


@functools.cache
def device_source(dtype: str) -> str:
    return joined([[library_source(dtype)], [_KERNELS]])


class GaussianRows(NamedTuple):
    """`size` independent entries in rows of `width`. A triangle has only those below the diagonal, and else zeros."""

    size: int
    width: int
    is_triangle: bool
    key: int
    deviation: float

    def on_host(self) -> np.ndarray:
        """By Numba on any backend, since NumPy would take thirty times as long."""
        _, normals = generators("numba")
        array = np.zeros(self.size)
        for row, first in enumerate(range(0, self.size, self.width)):
            stop_if_cancelled()
            length = row if self.is_triangle else self.width
            normals(self.key, 0, row, 0, self.deviation, array[first : first + length])
        return array

    def on_device(self, dtype: np.dtype) -> BackendArray:
        import cupy

        array, rows = cupy.zeros(self.size, dtype), -(-self.size // self.width)
        layout = np.int64(self.size), np.int32(self.width), np.int32(self.is_triangle)
        law = np.int64(self.key), dtype.type(self.deviation)
        launch_teams(device_source(dtype.name), "draw_rows", rows, self.width, array, *layout, *law)
        return array


def correlate_on_device(matrix: BackendArray, eta: float) -> None:
    """Above the diagonal, J_ij = η J_ji + √(1 − η²) J_ij. The diagonal becomes 0."""
    weights = map(matrix.dtype.type, (eta, np.sqrt(1 - eta**2)))
    launch_teams(device_source(matrix.dtype.name), "correlate", len(matrix), len(matrix), matrix, *weights)
