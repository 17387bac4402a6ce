"""What `numerics/portable.py` means in Numba. This text is the head of a compiled package."""
# mypy: ignore-errors

import math

from llvmlite import ir
from numba import types
from numba.core import cgutils
from numba.core.typing.templates import AttributeTemplate, infer_getattr
from numba.extending import intrinsic, lower_getattr_generic, lower_setattr_generic, models, register_model

from replicatk.codegen.printers.numba_builtins import BUILTINS
from replicatk.codegen.printers.numba_spans import WORD

# For each struct: the type and the first word of each member, and its number of words. The printed source fills them.
MEMBERS, SIZES = {}, {}


class Pointer(types.Type):
    """The address of the words of the struct of this name."""


@register_model(Pointer)
def pointer_model(manager, pointer):
    return models.PrimitiveModel(manager, pointer, WORD.as_pointer())


@infer_getattr
class Members(AttributeTemplate):
    key = Pointer

    def generic_resolve(self, pointer, name):
        return MEMBERS[pointer.name][name][0]


def member_address(context, builder, pointer, value, name):
    """A truth value takes the lowest byte of its word."""
    kind, place = MEMBERS[pointer.name][name]
    return kind, builder.bitcast(builder.gep(value, [WORD(place)]), context.get_data_type(kind).as_pointer())


@lower_getattr_generic(Pointer)
def get_member(context, builder, pointer, value, name):
    return context.unpack_value(builder, *member_address(context, builder, pointer, value, name))


@lower_setattr_generic(Pointer)
def set_member(context, builder, signature, values, name):
    kind, address = member_address(context, builder, signature.args[0], values[0], name)
    context.pack_value(builder, kind, context.cast(builder, values[1], signature.args[1], kind), address)


def on_the_stack(name):
    """A function that gives a new struct, which lasts until its caller returns."""

    def new(typing):
        return Pointer(name)(), lambda _, builder, __, ___: cgutils.alloca_once(builder, WORD, SIZES[name])

    return intrinsic(new)


@intrinsic
def copy_on_the_stack(typing, pointer):
    def emit(context, builder, signature, values):
        copy = cgutils.alloca_once(builder, WORD, SIZES[pointer.name])
        cgutils.memcpy(builder, copy, values[0], WORD(SIZES[pointer.name]))
        return copy

    return pointer(pointer), emit


@intrinsic
def struct_at(typing, address, example):
    """The struct at this address, which is of the kind of the example."""
    return example(types.int64, example), lambda _, builder, __, values: builder.inttoptr(values[0], WORD.as_pointer())


IN_ORDER, IN_ANY_ORDER = {"contract"}, {"contract", "reassoc"}
maximum, minimum = BUILTINS["max"], BUILTINS["min"]
each = numbered = summed = warp_by_warp = thread_by_thread = BUILTINS["counted"]
sqrt, exp, log, is_finite = math.sqrt, math.exp, math.log, math.isfinite
INFINITE, NOT_A_NUMBER = math.inf, math.nan


@intrinsic
def floor(typing, x):
    def emit(context, builder, signature, values):
        return builder.call(builder.module.declare_intrinsic("llvm.floor", [ir.DoubleType()], unary), values)

    unary = ir.FunctionType(ir.DoubleType(), [ir.DoubleType()])
    return types.float64(types.float64), emit
