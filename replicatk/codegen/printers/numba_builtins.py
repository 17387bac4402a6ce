"""`range`, `max`, `min` and `int` in compiled code. The text of this file is part of Numba's library.

Numba's own are general, and some are functions that it compiles again for each module. These take a few instructions.
"""
# mypy: ignore-errors

from types import FunctionType

import numpy as np
from llvmlite import ir
from numba import types
from numba.core import cgutils
from numba.core.imputils import RefType, iternext_impl
from numba.core.typing.templates import make_concrete_template
from numba.extending import intrinsic, lower_builtin, models, register_model

from replicatk.codegen.printers.numba_spans import WORD


class LoopCursor(types.SimpleIteratorType):
    """The address of a loop's next subscript, its stop and its step. It serves one loop only."""


counter = LoopCursor("counter", types.intp)
COUNTER = ir.LiteralStructType([WORD.as_pointer(), WORD, WORD])
register_model(LoopCursor)(lambda manager, kind: models.PrimitiveModel(manager, kind, COUNTER))


class LoopRange:
    _numba_type_ = types.Function(
        make_concrete_template("range", LoopCursor, [counter(*[types.intp] * count) for count in (1, 2, 3)])
    )


@lower_builtin(LoopCursor, types.VarArg(types.intp))
def new_counter(context, builder, signature, values):
    start, stop = values[:2] if len(values) > 1 else (WORD(0), values[0])
    step = values[2] if len(values) > 2 else WORD(1)
    return cgutils.make_anonymous_struct(builder, [cgutils.alloca_once_value(builder, start), stop, step])


@lower_builtin("iternext", LoopCursor)
@iternext_impl(RefType.UNTRACKED)
def next_count(context, builder, signature, values, result):
    address, stop, step = cgutils.unpack_tuple(builder, values[0], 3)
    count, rises = builder.load(address), builder.icmp_signed(">", step, WORD(0))
    builder.store(builder.add(count, step, flags=["nsw"]), address)
    result.set_valid(builder.select(rises, *(builder.icmp_signed(sign, count, stop) for sign in "<>")))
    result.yield_(count)


def chooser(comparison):
    """As Python's `max` and `min`, which keep the first number if the second is NaN."""

    @intrinsic
    def choose(typing, first, second):
        kind = typing.unify_types(types.unliteral(first), types.unliteral(second))

        def emit(context, builder, signature, values):
            compare = builder.icmp_signed if isinstance(kind, types.Integer) else builder.fcmp_ordered
            return builder.select(compare(comparison, values[1], values[0]), values[1], values[0])

        return kind(kind, kind), emit

    return choose


BUILTINS = {"counted": LoopRange(), "max": chooser(">"), "min": chooser("<"), "int": np.int64}


def with_own_builtins(function):
    """A copy that sees these, while the rest of its module keeps Python's. Numba insists on its meaning of `range`."""
    names = tuple("counted" if name == "range" else name for name in function.__code__.co_names)
    return FunctionType(function.__code__.replace(co_names=names), function.__globals__ | BUILTINS)
