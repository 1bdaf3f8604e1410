"""Copies of single ops."""

from cubec.ir.core import Block, Op, Value


def empty_copy(op: Op, copies: dict[Value, Value]) -> Op:
    """It is in no block, and its own blocks hold no ops.

    `copies` maps the operands, and gains the op's results and the parameters of its blocks.
    """
    types = [output.ty for output in op.outputs]
    copy = type(op).make([copies.get(arg, arg) for arg in op.args], types, op.detail, op.loc)
    for output, new in zip(op.outputs, copy.outputs, strict=True):
        new.name, copies[output] = output.name, new
    for block in op.blocks:
        copy.add_block(inner := Block())
        copy_params(inner, block, copies)
    return copy


def deep_copy(op: Op, copies: dict[Value, Value]) -> Op:
    """As `empty_copy`, but with all that the op holds."""
    copy = empty_copy(op, copies)
    for old, new in zip(op.blocks, copy.blocks, strict=True):
        new.adopt([deep_copy(each, copies) for each in old.statements()])
    return copy


def copy_params(target: Block, source: Block, copies: dict[Value, Value]) -> None:
    for param in source.params:
        copies[param] = target.add_param(param.ty, param.name, param.place)
