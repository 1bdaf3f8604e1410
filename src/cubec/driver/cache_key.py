"""What tells one compile from another. The store adds the compiler's own fingerprint."""

from __future__ import annotations

import struct
from dataclasses import replace
from numbers import Integral, Real
from typing import TYPE_CHECKING

from cubec.driver.sources import Text
from cubec.options import CompileOptions
from cubec.target.device import DeviceProperties

if TYPE_CHECKING:
    from cubec.ir.module import Module


def cache_key(source: Text | Module, options: CompileOptions) -> object:
    """It leaves out `options.passes`: what they make is the source of the compile that is cached."""
    machine, toolchain = options.target.machine, options.target.toolchain
    return (
        source if isinstance(source, Text) else _module_key(source, options),
        options.format,
        _shaping(options.properties).to_json(),
        machine and machine(options.properties.arch),
        toolchain and toolchain(options.format),
        options.target.plugin,
        options.kernel,
        str(options.mode),
        options.opt_level,
        options.line_info,
        sorted(ascii((name, _exactly(value))) for name, value in options.constants.items()),
    )


def _module_key(module: Module, options: CompileOptions) -> object:
    from cubec.driver.rewritten import Rewritten
    from cubec.ir.printer import print_module

    # Other constants mean a new parse of the source. Without them it is the ops that get compiled.
    key = print_module(module, locations=True), module.source if options.constants else None
    return (key, module.origin) if isinstance(module, Rewritten) else key


def _shaping(properties: DeviceProperties) -> DeviceProperties:
    """Without what differs between machines of one kind, and is read only by the runtime."""
    return replace(
        properties,
        memory=replace(properties.memory, max_page_size=0),
        hardware=replace(properties.hardware, num_cpu_cores=None, num_streaming_multiprocessors=None),
    )


def _exactly(value: object) -> object:
    """Keeps apart what Python calls equal: 1, 1.0 and True, and the two zeros. NaNs differ too."""
    if isinstance(value, str | bool):
        return value
    if isinstance(value, Integral):
        return "int", hex(int(value))
    if isinstance(value, Real):
        return "float", struct.pack("<d", value)
    return type(value)  # The parser refuses it.
