"""Barriers. Only a sync orders plain memory between units, within a plane too."""

from cubec.ir.core import Effect, Op
from cubec.ir.ops.generic import VALUES, Generic


class SyncCube(Op):
    """Waits for every unit of the cube that has not returned, and orders shared and buffer memory.

    It is an error under control that is not uniform.
    """

    effect = Effect.ACTS


class SyncCluster(SyncCube):
    """`sync_cube` for all the cubes of a cluster. Each of them must reach it."""

    feature = "cube_cluster"


class SyncPlane(Op):
    """Waits for the active units of the plane, and orders memory between them."""

    effect = Effect.ACTS
    feature = "plane.sync"


class AssumeUniform(Generic):
    """Its operand, which the author promises is the same in every unit of the cube that gets here."""

    effect = Effect.OBSERVES
    accepts = VALUES
    usage = None
