"""What `numerics/machine/words.py` means in Numba, where the library and `numba_types.py` have not said so."""
# mypy: ignore-errors

import math

from llvmlite import ir
from numba import types
from numba.core import cgutils
from numba.extending import intrinsic

from replicatk.codegen.printers.numba_functions import compiled
from replicatk.codegen.printers.numba_spans import Span, start_of
from replicatk.codegen.printers.portable.numba_types import IN_ORDER

expm1, log1p, sinh, erfc, gamma, power = math.expm1, math.log1p, math.sinh, math.erfc, math.gamma, math.pow
atan2, asinh, acosh = math.atan2, math.asinh, math.acosh


@compiled(types.float64, types.float64, fastmath=IN_ORDER)
def erfcx(x):
    """Far out, the product would magnify the rounding of x². Laplace's continued fraction has all digits there."""
    if x < 6:
        return math.exp(x * x) * math.erfc(x)
    fraction = x
    for k in range(16, 0, -1):
        fraction = x + k / 2 / fraction
    return 1 / (math.sqrt(math.pi) * fraction)


@intrinsic
def call_fortran(typing, address, arguments):
    """Arrays go by their addresses. So do integers and letters, each from 32 bits of its own on the stack."""

    def emit(context, builder, signature, values):
        pointers = []
        for kind, value in zip(arguments, cgutils.unpack_tuple(builder, values[1]), strict=True):
            if isinstance(kind, Span):
                pointers.append(start_of(builder, value))
            else:
                pointers.append(cgutils.alloca_once_value(builder, builder.trunc(value, ir.IntType(32))))
        kind = ir.FunctionType(ir.VoidType(), [pointer.type for pointer in pointers])
        builder.call(builder.inttoptr(values[0], kind.as_pointer()), pointers)
        return context.get_dummy_value()

    return types.none(types.int64, arguments), emit
