"""Makes a kernel of a few statements, by declaring the operands that they name."""

import re

import numpy as np

import cubec

_PARAMS = {"%x": "%x: mut buffer<f32>", "%map": "%map: mut tensor_map<f16, 8, 64>"}
OPERANDS = {
    "%unit": "%unit = unit_pos",
    "%leads": "%position = unit_pos; %leads = eq %position, 0",
    "%s": "%s: shared<f16, 4096> = alloc",
    "%w": "%w: shared<f32, 128> = alloc",
    "%b": "%b: shared<barrier, 2> = alloc",
    "%p": "%p = pipeline_new",
    "%acc": "%acc: local<f32, 4> = alloc",
    "%h2": "%h2: vec<f16, 2> = const 1",
    "%h4": "%h4: vec<f16, 4> = const 1",
    "%h8": "%h8: vec<f16, 8> = const 1",
    "%f4": "%f4: vec<f32, 4> = const 1",
    "%e8": "%e8: vec<e4m3, 8> = const 1",
    "%e16": "%e16: vec<e4m3, 16> = const 1",
    "%scale": "%scale: ue8m0 = const 1",
    "%t": "%tiles: shared<f16, 4096> = alloc; %t: tile<f16, 64> = wgmma_tile %tiles[0], 0",
}
BODY_LINE = 3


def kernel(body, units=128, attributes="", params="", funcs=""):
    """The body is on line `BODY_LINE`, after those of the operands that it names."""
    names = set(re.findall(r"%\w+", body))
    params = [*(spelt for name, spelt in _PARAMS.items() if name in names), *filter(None, [params])]
    operands = "; ".join(statement for name, statement in OPERANDS.items() if name in names)
    return (
        f"kernel @k({', '.join(params)}) cube_dim({units}) {attributes} {{\n{operands}\n{body}\n}}\n{funcs}"
    )


def launch(client, text, count=2, **options):
    """Runs such a kernel, and gives `%x`."""
    loaded = client.kernel(cubec.parse(text), **options)
    arrays = {"x": client.array(np.ones(128, np.float32)), "map": client.array(np.ones((8, 64), np.float16))}
    loaded.launch(count, *(array for name, array in arrays.items() if f"%{name}:" in text))
    client.sync()
    return arrays["x"].numpy()
