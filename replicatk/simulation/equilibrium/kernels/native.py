"""Numba's side of the kernels: options, types, and calls by address."""

from typing import Any

import numba
import numpy as np
from numba import types
from numba.extending import intrinsic

from replicatk.codegen.statics.energy_source import FUNCTIONS
from replicatk.simulation.equilibrium.structures import Couplings, Entries, Ladder, Model, Pace, Parts, Watch

_OPTIONS: dict[str, Any] = {
    "error_model": "numpy",
    "fastmath": {"reassoc", "contract"},
    "no_cpython_wrapper": True,
    "no_cfunc_wrapper": True,
    # Kernels allocate nothing. Without reference counts a view of an array is free.
    "_nrt": False,
}
kernel: Any = numba.njit(**_OPTIONS)
inlined: Any = numba.njit(forceinline=True, **_OPTIONS)

REAL, INTEGER, BOOLEAN = types.float64, types.int64, types.boolean
VECTOR, MATRIX, STACK = REAL[::1], REAL[:, ::1], REAL[:, :, ::1]
INTEGERS, TABLE = INTEGER[::1], INTEGER[:, ::1]
GENERATOR = numba.typeof(np.random.default_rng(0))


def named(kind: type, *members: Any) -> Any:
    return types.BaseTuple.from_types(members, kind)


MODEL = named(
    Model,
    *(MATRIX, MATRIX, MATRIX, TABLE, TABLE, TABLE, MATRIX, MATRIX, INTEGERS, VECTOR),
    *(named(Parts, *[INTEGER] * len(Parts._fields)), types.UniTuple(INTEGER, len(FUNCTIONS))),
    *(VECTOR, VECTOR, VECTOR, INTEGERS, INTEGERS),
)
LADDER = named(Ladder, VECTOR, VECTOR, BOOLEAN, BOOLEAN, MATRIX, BOOLEAN)
WATCH = named(Watch, TABLE, MATRIX, MATRIX, MATRIX, REAL, REAL, REAL, STACK)
COUPLINGS = named(Couplings, VECTOR, INTEGERS, VECTOR, types.int32[:, ::1], TABLE, VECTOR, VECTOR, BOOLEAN)
ENTRIES = named(Entries, INTEGERS, INTEGERS, MATRIX, MATRIX, MATRIX, INTEGERS, types.boolean[::1])
PACE = named(Pace, INTEGER, INTEGER, INTEGER)


@intrinsic
def _call_at(typing: Any, address: Any, arguments: Any) -> Any:
    """Call the C function at this address, which returns a double. Arrays are passed as pointers."""

    def build(context: Any, builder: Any, signature: Any, values: Any) -> Any:
        passed, kinds = [], []
        for position, kind in enumerate(arguments):
            value = builder.extract_value(values[1], position)
            is_array = isinstance(kind, types.Array)
            passed.append(context.make_array(kind)(context, builder, value).data if is_array else value)
            kinds.append(types.CPointer(kind.dtype) if is_array else kind)
        pointer = context.get_function_pointer_type(types.ExternalFunctionPointer(REAL(*kinds), id))
        return builder.call(builder.inttoptr(values[0], pointer), passed)

    return REAL(address, arguments), build


call_at: Any = _call_at
