"""Tells the user which loads and matmuls missed the fastest instructions, and why."""

from __future__ import annotations

from cubec import types as t
from cubec.ir.core import Op
from cubec.passes.context import Context
from cubec.passes.lowering.tiles.registers.cube_writer import CubeWriter
from cubec.passes.lowering.tiles.registers.inference import LayoutPlan
from cubec.passes.lowering.tiles.registers.layouts import tile_of
from cubec.passes.lowering.tiles.registers.products import (
    MatmulKind,
    candidates,
)
from cubec.passes.lowering.tiles.registers.resources import REGISTER_FILE, registers_needed
from cubec.passes.lowering.tiles.registers.streams import Obstacles
from cubec.passes.remarks import Remark
from cubec.target.device import DeviceProperties
from cubec.target.registry import target_of


def explain(context: Context, plan: LayoutPlan, w: CubeWriter, obstacles: Obstacles) -> None:
    if context.remarks is None:
        return
    for op, why in obstacles.items():
        how = "by TMA" if op in plan.streams else "ahead of its use"
        context.remarks.append(Remark(op.loc, f"this tile is not loaded {how}", why))
    for op, product in plan.products.items():
        if product.instruction is MatmulKind.FMA and (advice := _why_fma(op, context.options.properties)):
            context.remarks.append(Remark(op.loc, "this matmul does not use the tensor cores", advice))
    if plan.products and (needed := registers_needed(plan)) > (most := min(REGISTER_FILE // plan.units, 255)):
        message = f"this matmul spills: each unit needs about {needed} registers, and has {most}"
        context.remarks.append(Remark(next(iter(plan.products)).loc, message, "make the tiles smaller"))
    context.remarks.extend(w.remarks)


def _why_fma(product: Op, device: DeviceProperties) -> str:
    element = tile_of(product.args[0]).element
    if block := candidates(product, device, None)[0].block:
        return f"its factors would not fit in shared memory as {block.a_type}; make the tiles 2 times smaller"
    if target_of(device.arch).emulates_planes:
        shapes = sorted(str(x) for x in device.features.cooperative_matrices if x.cd_type is t.F32)
        return f"the driver multiplies only {', '.join(shapes)}" if shapes else ""
    if not device.features.mma:
        return "they need sides of at least 8" if element.is_float and device.features.cmma else ""
    if any(each.a_type is element for each in device.features.mma):
        return "they need sides of at least 16, and 32 along k for bytes"
    return f"they do not take {element}; cast to a 16-bit float or to tf32"
