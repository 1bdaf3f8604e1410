"""The tensor cores' instructions: `mma`, its loads and stores, and `wgmma`."""

from cubec import types as t
from cubec.codegen.mlir.builder import const
from cubec.codegen.mlir.lowering import Lowering
from cubec.codegen.mlir.model import I32, I64, Ty, V
from cubec.codegen.ptx.inline import register_list
from cubec.codegen.ptx.instructions import Instructions, Isa
from cubec.ir import ops
from cubec.ir.core import Literal, Op, Value, defining_op
from cubec.ir.literals import as_signed

_TYPE_NAMES: dict[t.Type, str] = {t.I8: "s8", t.I32: "s32", t.E2M1X2: "e2m1"}
_SWIZZLE_CODES = {128: 1, 64: 2, 32: 3}
_PLAIN: dict[type[Op], str] = {
    ops.WgmmaFence: "wgmma.fence.sync.aligned;",
    ops.WgmmaCommit: "wgmma.commit_group.sync.aligned;",
    ops.WgmmaWait: "wgmma.wait_group.sync.aligned {};",
    ops.RegistersLower: "setmaxnreg.dec.sync.aligned.u32 {};",
    ops.RegistersRaise: "setmaxnreg.inc.sync.aligned.u32 {};",
}


def _names(*types: t.Type) -> str:
    return ".".join(_TYPE_NAMES.get(ty, str(ty)) for ty in types)


def _peel(index: Value, unit: int) -> tuple[Value, int]:
    """What is left of a sum without its literal terms, and how many whole `unit`s those come to."""
    fixed = 0
    while (
        isinstance(op := defining_op(index), ops.Add)
        and isinstance(term := op.args[1], Literal)
        and term.value % unit == 0
    ):
        index, fixed = op.args[0], fixed + as_signed(term.value % (1 << 32), 32) // unit
    return index, fixed


class ProductLowering(Instructions):
    def __init__(self, lowering: Lowering, isa: Isa) -> None:
        super().__init__(lowering, isa)
        arrays = {op.args[0] for op in lowering.kernel.body.all_ops() if isinstance(op, ops.Wgmma)}
        views = {user.result for array in arrays for user in array.users() if isinstance(user, ops.View)}
        self.accumulators: set[Value] = arrays | views

    def pin(self, value: V) -> V:
        """Keeps LLVM from moving a use of an accumulator above a wait, or a change to one below a fence."""
        if value.ty.bits != 32:
            return value
        lanes = [self.b.shuffle(value, [lane]) for lane in range(value.ty.lanes)]
        return self.b.concatenate([self.write(0, "", tied=[lane])[0] for lane in lanes])

    def lower(self, op: ops.IntrinsicOp) -> None:
        if isinstance(op, ops.Mma):
            return self._mma(op)
        if isinstance(op, ops.BlockAccess):
            return self._blocks(op)
        self.isa.need(80, this_chip_alone=True)
        if isinstance(op, ops.WgmmaTile):
            return self._tile(op)
        if isinstance(op, ops.Wgmma):
            return self._wgmma(op)
        self.write(80, _PLAIN[type(op)].format(op.detail and int(op.detail)))
        return None

    def _mma(self, op: ops.Mma) -> None:
        product, version = op.product(), 70 if self.isa.generation >= 80 else 65
        a, b, c = (self._factor(arg) for arg in op.args[:3])
        lists, first = [], 0
        for registers in (c, a, b, c):
            lists.append(register_list(first, len(registers)))
            first += len(registers)
        operands = [*a, *b, *c]
        types = _names(product.cd_type, product.a_type, product.b_type, product.cd_type)
        if product.scales_type is not None:
            self.isa.need(87, this_chip_alone=True)
            kind = "mxf4nvf4" if product.a_type == t.E2M1X2 else "mxf8f6f4"
            scales = "ue8m0" if product.scales_type is t.UE8M0 else "ue4m3"
            types = f"kind::{kind}.block_scale.scale_vec::{product.scales_factor}X.{types}.{scales}"
            for arg in op.args[3:]:
                held = self.lowering.operand(arg)
                lists += [f"${len(c) + len(operands)}", "{0, 0}"]
                operands.append(self.b.resize(self.b.bitcast(held, Ty("i", 8 * held.ty.bytes)), I32))
        elif product.a_type in t.BYTE_FLOATS:
            version = 84
        elif product.a_type is t.F64:
            version = 78
        text = f"mma.sync.aligned.m16n8k{product.k}.row.col.{types} {', '.join(lists)};"
        self.define(op.result, self.write(version, text, operands, [word.ty for word in c]))

    def _factor(self, value: Value) -> list[V]:
        words = self.words(value)
        if t.lane_of(value.ty) is t.E2M1:
            # A 4-bit float that has a byte to itself lies in the middle of it.
            return [self.b.arith("shli", self.b.arith("andi", word, 0x0F0F0F0F), 2) for word in words]
        return words

    def _blocks(self, op: ops.BlockAccess) -> None:
        address = self.address(op, "rows")
        words = [self.b.bitcast(word, I32) for word in self.words(op.args[-1])] if not op.outputs else []
        count = len(words) or self.lowering.type_of(op.result.ty).bytes // 4
        form = f"sync.aligned.m8n8.x{count}{'.trans' * op.transposed}.shared.b16"
        if words:
            self.write(78, f"stmatrix.{form} [$0], {register_list(1, count)};", [address, *words])
        else:
            text = f"ldmatrix.{form} {register_list(0, count)}, [${count}];"
            self.define(op.result, self.write(65, text, [address], [I32] * count))

    def _tile(self, op: ops.WgmmaTile) -> None:
        """A descriptor counts 16 bytes: the start, the distance between panels, and that between 8 rows."""
        b, tile = self.b, op.result.ty
        assert isinstance(tile, t.WgmmaOperand)
        memory, index = op.named("memory")
        bound = self.lowering.memories[memory]
        origin = b.arith("shrui", b.arith("andi", b.op("llvm.ptrtoint", I32, bound.pointer), 0x3FFFF), 4)
        panel = b.resize(self.value(op, "panel"), I32)
        panel = b.arith("shrui", panel, 3) if tile.transposed else const(1, I32)
        # Tiles a fixed distance apart then differ by one addition.
        index, fixed = _peel(index, 16 // bound.item_bytes)
        moving = b.arith("muli", b.resize(self.lowering.operand(index), I32), bound.item_bytes)
        low = b.arith("addi", b.arith("ori", origin, b.arith("shli", panel, 16)), b.arith("shrsi", moving, 4))
        if fixed:  # LLVM would hoist each out of the loop, and so run out of uniform registers.
            (low,) = self.write(80, f"add.s32 $0, $1, {fixed};", [low], [I32])
        high = _SWIZZLE_CODES[tile.row_bytes] << 30 | 8 * tile.row_bytes >> 4
        self.lowering.define(op.result, b.arith("ori", b.resize(low, I64), high << 32))

    def _wgmma(self, op: ops.Wgmma) -> None:
        b, product, (acc, left, right, add) = self.b, op.product(), op.args
        ty, pointer = self.lowering.type_of(product.cd_type), self.lowering.memories[acc].pointer
        places = [b.offset(pointer, number, 4) for number in range(product.n // 2)]
        tiles = [arg.ty for arg in (left, right) if isinstance(arg.ty, t.WgmmaOperand)]
        a = self.words(left) if len(tiles) == 1 else [self.lowering.operand(left)]
        first = len(places)
        arguments = [
            register_list(0, first),
            register_list(first, len(a)) if len(tiles) == 1 else f"${first}",
        ]
        arguments += [f"${first + len(a)}", f"${first + len(a) + 1}"]
        if product.cd_type is t.F32:
            arguments += ["1", "1"]
        if product.k == 16:
            arguments += [str(int(tile.transposed)) for tile in tiles]
        shape, types = f"m64n{product.n}k{product.k}", _names(product.cd_type, product.a_type, product.b_type)
        text = f"wgmma.mma_async.sync.aligned.{shape}.{types} {', '.join(arguments)};"
        operands = [*a, *map(self.lowering.operand, (right, add))]
        sums = self.write(80, text, operands, tied=[b.load(place, ty, 4) for place in places])
        for place, total in zip(places, sums, strict=True):
            b.store(total, place, 4)
