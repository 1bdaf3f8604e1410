"""Barrier objects, asynchronous copies and clusters."""

from cubec.codegen.mlir.model import I16, I64
from cubec.codegen.ptx.inline import register_list
from cubec.codegen.ptx.instructions import Instructions
from cubec.ir import ops
from cubec.ir.core import Op

_PLAIN: dict[type[Op], tuple[int, str]] = {
    ops.PipelineCommit: (70, "cp.async.commit_group;"),
    ops.PipelineWait: (70, "cp.async.wait_group {};"),
    ops.TmaCommit: (80, "cp.async.bulk.commit_group;"),
    ops.TmaWait: (80, "cp.async.bulk.wait_group.read {};"),
    ops.FenceAsync: (80, "fence.proxy.async.shared::cta;"),
    ops.SyncCluster: (78, "barrier.cluster.arrive; barrier.cluster.wait;"),
}
"""With each one's PTX version. All pipelines share the thread's one count of groups, and so wait longer."""


class AsyncLowering(Instructions):
    def lower(self, op: Op) -> None:
        if type(op) in _PLAIN:
            version, text = _PLAIN[type(op)]
            self.write(version, text.format(op.detail and int(op.detail)))
        elif isinstance(op, ops.SyncWarpgroups):
            self.write(60, f"barrier.sync 1, {int(op.detail) * ops.WARPGROUP_UNITS};")
        elif isinstance(op, ops.TmaCopy):
            self._tma(op)
        elif isinstance(op, ops.BarrierOp):
            self._barrier(op)
        elif isinstance(op, ops.CopyAsync):
            self._copy(op)
        else:
            assert isinstance(op, ops.PipelineNew), "a pipeline takes no register"

    def _barrier(self, op: ops.BarrierOp) -> None:
        barrier = self.address(op, "barrier")
        match op:
            case ops.BarrierInit():
                self.write(70, "mbarrier.init.shared.b64 [$0], $1;", [barrier, self.value(op, "arrivals")])
                if self.isa.generation >= 90:
                    self.write(80, "fence.mbarrier_init.release.cluster; fence.proxy.async.shared::cta;")
            case ops.BarrierArrive():
                (token,) = self.write(70, "mbarrier.arrive.shared.b64 $0, [$1];", [barrier], [I64])
                self.lowering.define(op.result, token)
            case ops.BarrierArriveExpect():
                text = "mbarrier.arrive.expect_tx.shared.b64 $0, [$1], $2;"
                (token,) = self.write(80, text, [barrier, self.value(op, "bytes")], [I64])
                self.lowering.define(op.result, token)
            case ops.BarrierArriveAt():
                text = "mapa.shared::cluster.u32 remote, $0, $1; "
                text += "mbarrier.arrive.shared::cluster.b64 _, [remote];"
                self.write(80, f"{{ .reg .b32 remote; {text} }}", [barrier, self.value(op, "cube")])
            case ops.PipelineArrive():
                self.write(70, "cp.async.mbarrier.arrive.noinc.shared.b64 [$0];", [barrier])
            case _:
                by_parity = isinstance(op, ops.BarrierWaitParity)
                phase = (
                    self.b.arith("andi", self.value(op, "phase"), 1) if by_parity else self.value(op, "token")
                )
                test = ("try_wait" if self.isa.generation >= 90 else "test_wait") + ".parity" * by_parity
                text = f"again: mbarrier.{test}.shared.b64 ended, [$0], $1; @!ended bra again;"
                self.write(70 + by_parity, f"{{ .reg .pred ended; {text} }}", [barrier, phase])

    def _copy(self, op: ops.CopyAsync) -> None:
        b, (source, *indices) = self.b, op.named("source")
        memory = self.lowering.memories[source]
        subscripts = [self.lowering.operand(index) for index in indices]
        inside, size = memory.holds(b, subscripts), memory.item_bytes
        # Only whole 16 bytes can pass the first-level cache by. A copy that ignores its source writes zeros.
        text = f"cp.async.{'cg' if size == 16 else 'ca'}.shared.global [$0], [$1], {size}, $2;"
        addresses = [self.address(op, "target"), memory.address(b, subscripts)]
        self.write(75, text, [*addresses, b.arith("xori", inside, 1)])

    def _tma(self, op: ops.TmaCopy) -> None:
        described, *corner = map(self.lowering.operand, op.named("map"))
        operands = [self.address(op, "tile"), described, *reversed(corner)]
        copy, place = f"cp.async.bulk.tensor.{len(corner)}d", f"[$1, {register_list(2, len(corner))}]"
        if isinstance(op, ops.TmaStore):
            self.write(80, f"{copy}.global.shared::cta.bulk_group {place}, [$0];", operands)
            return
        # On sm_120 a copy to the cluster's memory is a call into the driver, which reserves gigabytes for it.
        is_local = self.isa.generation >= 100 and not isinstance(op, ops.TmaMulticast)
        copy += f".shared::{'cta' if is_local else 'cluster'}.global.mbarrier::complete_tx::bytes"
        rest = f"[${len(operands)}]"
        operands.append(self.address(op, "barrier"))
        if isinstance(op, ops.TmaMulticast):
            copy, rest = f"{copy}.multicast::cluster", f"{rest}, ${len(operands)}"
            operands.append(self.b.resize(self.value(op, "cubes"), I16))
        self.write(86 if is_local else 80, f"{copy} [$0], {place}, {rest};", operands)
