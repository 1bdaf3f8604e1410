"""Every op of the `cube` dialect, one file to a family. Importing this package declares them all."""

from cubec.ir.ops.arithmetic import *  # noqa: F403
from cubec.ir.ops.asynchronous import *  # noqa: F403
from cubec.ir.ops.atomic import *  # noqa: F403
from cubec.ir.ops.barrier import *  # noqa: F403
from cubec.ir.ops.control import *  # noqa: F403
from cubec.ir.ops.convert import *  # noqa: F403
from cubec.ir.ops.debug import *  # noqa: F403
from cubec.ir.ops.floating import *  # noqa: F403
from cubec.ir.ops.generic import APPROXIMATE as APPROXIMATE
from cubec.ir.ops.generic import Lanewise as Lanewise
from cubec.ir.ops.inline import *  # noqa: F403
from cubec.ir.ops.intrinsic import IntrinsicOp as IntrinsicOp
from cubec.ir.ops.intrinsic import Span as Span
from cubec.ir.ops.logic import *  # noqa: F403
from cubec.ir.ops.matrix import *  # noqa: F403
from cubec.ir.ops.memory import *  # noqa: F403
from cubec.ir.ops.mma import *  # noqa: F403
from cubec.ir.ops.plane import *  # noqa: F403
from cubec.ir.ops.sync import *  # noqa: F403
from cubec.ir.ops.tile import *  # noqa: F403
from cubec.ir.ops.topology import *  # noqa: F403
from cubec.ir.ops.vector import *  # noqa: F403
from cubec.ir.ops.warpgroup import *  # noqa: F403
