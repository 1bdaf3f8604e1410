from cubec import ir as ir
from cubec import kernels as kernels
from cubec import lang as lang
from cubec import runtime as runtime
from cubec import tile as tile
from cubec.artifact import Artifact as Artifact
from cubec.clients import Client as Client
from cubec.clients import client as client
from cubec.clients import devices as devices
from cubec.diagnostics import CompileError as CompileError
from cubec.diagnostics import CubecError as CubecError
from cubec.diagnostics import DeviceError as DeviceError
from cubec.diagnostics import KernelFault as KernelFault
from cubec.diagnostics import LaunchError as LaunchError
from cubec.driver.compile import compile as compile
from cubec.driver.opt import run_passes as run_passes
from cubec.driver.own_targets import define_target as define_target
from cubec.ir.loading import load as load
from cubec.ir.loading import parse as parse
from cubec.lang.kernels import func as func
from cubec.lang.kernels import kernel as kernel
from cubec.lang.tuning.autotune import autotune as autotune
from cubec.runtime.sizes import units as units
from cubec.target.device import DeviceProperties as DeviceProperties
from cubec.target.device import TypeUsage as TypeUsage
from cubec.target.profiles import properties as properties

__version__: str
