"""Runs a few statements under the sanitizer."""

import re

import numpy as np
import pytest

import cubec

_PARAMS = {
    "%x": ("mut buffer<u32>", (512,), np.uint32),
    "%y": ("mut buffer<u32>", (512,), np.uint32),
    "%flags": ("mut buffer<atomic<u32>>", (8,), np.uint32),
    "%map": ("mut tensor_map<f16, 8, 64>", (8, 64), np.float16),
}
_OPERANDS = {
    "%u": "%u = unit_pos",
    "%c": "%c = cube_pos",
    "%i": "%i = absolute_pos",
    "%leads": "%a1 = unit_pos; %leads = eq %a1, 0",
    "%first_plane": "%a2 = plane_pos; %first_plane = eq %a2, 0",
    "%first_cube": "%a3 = cube_pos; %first_cube = eq %a3, 0",
    "%near": "%a4 = unit_pos; %near = xor %a4, 1",
    "%far": "%a5 = unit_pos; %far = xor %a5, 32",
    "%s": "%s: shared<u32, 512> = alloc",
    "%h": "%h: shared<f16, 4096> = alloc",
    "%tally": "%tally: shared<atomic<u32>, 64> = alloc",
    "%own": "%own: local<u32, 4> = alloc",
    "%b": "%b: shared<barrier, 2> = alloc",
    "%p": "%p = pipeline_new",
}


def run(body, cubes=1, units=64, attributes="", **options):
    """The operands that the body names are declared for it, on its first line. Gives the arrays."""
    names = set(re.findall(r"%\w+", body))
    params = {name: param for name, param in _PARAMS.items() if name in names}
    head = ", ".join(f"{name}: {ty}" for name, (ty, _, _) in params.items())
    operands = "".join(f"{statement}; " for name, statement in _OPERANDS.items() if name in names)
    text = f"kernel @k({head}) cube_dim({units}) {attributes} {{ {operands}{body} }}"
    client = cubec.client("interp:sm_90")
    arrays = {name: client.zeros(shape, dtype) for name, (_, shape, dtype) in params.items()}
    client.kernel(cubec.parse(text), **options).launch(cubes, *arrays.values())
    client.sync()
    return {name: array.numpy() for name, array in arrays.items()}


def needs_each(body, message="race on|fresh", **options):
    """The body is clean, and is reported when any one of its parts in «marks» is left out."""
    pieces = re.split("[«»]", body)
    assert len(pieces) > 1
    run("".join(pieces), **options)
    for marked in range(1, len(pieces), 2):
        with pytest.raises(cubec.KernelFault, match=message):
            run("".join(pieces[:marked] + pieces[marked + 1 :]), **options)
            pytest.fail(f"nothing is reported without part {marked // 2 + 1}, {pieces[marked]!r}")
