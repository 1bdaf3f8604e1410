"""What each fuzzer feeds, and what must hold. `examine` tells whether cubec took the input, or raises."""

import functools
import hashlib
import random
import struct
import zlib
from collections.abc import Callable
from typing import NamedTuple

import numpy as np

import cubec
from cubec import CompileError, CubecError
from cubec.artifact.bundle import pack, unpack
from cubec.clients.base import Client
from cubec.diagnostics import InternalError
from cubec.ir.parsing.decoding import decode_source
from cubec.ir.parsing.formatter import format_text
from cubec.runtime.device import Code
from cubec.runtime.dtypes import DTYPE_NAMES, dtype_of
from cubec.runtime.host import HostDevice
from cubec.runtime.messages import SiteFormat
from cubec.target.registry import by_format, target_of
from cubec.target.vulkan import vulkan_ceiling
from cubec.types import parse_type
from tests.fuzz.inputs import mlir_seeds, seeds
from tests.fuzz.inputs.mutations import mutate_json, mutate_mlir, mutate_module, mutate_tokens
from tests.ir.texts import round_trip

MOST_OPS = 2000
"""In place of the limit on ops. A loop that unrolls to near the real one would look like a hang."""

_ARCHES = {
    "ptx": ["sm_90"] * 3 + ["sm_75", "sm_120"],
    "msl": ["apple7"],
    "spirv": ["vulkan1.3"],
    "obj": by_format()["obj"].arch_choices,
}


class Target(NamedTuple):
    seeds: Callable[[], list[bytes]]
    mutate: Callable[[bytes, bytes, random.Random], bytes]
    """Takes the input, and a seed to borrow from."""
    examine: Callable[[bytes], bool]
    share_by_bytes: float
    """Of the mutations, how many are left to libFuzzer."""


def refusable(examine):
    """A refusal is a right answer, if it can be shown."""

    @functools.wraps(examine)
    def took(*arguments, **options):
        try:
            examine(*arguments, **options)
        except InternalError:
            raise
        except CubecError as error:
            assert str(error).encode(errors="backslashreplace")
            return False
        return True

    return took


@refusable
def compiles(module, **options):
    """What compiles must also load from a bundle."""
    data = pack([cubec.compile(module, **options)])
    try:
        unpack(data, "fuzz.bundle")
    except CompileError as error:
        raise AssertionError("its bundle is refused") from error


@refusable
def examine_text(data):
    """What parses must also verify, read back as it is printed, and survive the formatter."""
    text = decode_source(data, "fuzz.cube")
    module = cubec.parse(text)
    try:
        round_trip(module)
    except CompileError as error:
        raise AssertionError("its printed form is refused") from error
    format_text(text, "fuzz.cube")


@refusable
def examine_module(data):
    module = cubec.parse(decode_source(data, "fuzz.cube"))
    choices = random.Random(zlib.crc32(data))
    for target, arches in _ARCHES.items():
        compiles(
            module,
            target=target,
            arch=choices.choice(arches),
            mode=choices.choice(["checked", "checked", "validate", "unchecked"]),
            opt_level=choices.choice([0, 0, 1, 2]),
            line_info=choices.random() < 0.3,
        )


@refusable
def examine_mlir(data):
    """A refusal must name the file. What is read must verify, and compile or be refused."""
    try:
        module = cubec.parse(decode_source(data, "fuzz.mlir"), "fuzz.mlir")
    except CompileError as error:
        assert all(each.location for each in error.diagnostics), "its refusal has no place"
        raise
    try:
        cubec.parse(str(module))
    except CompileError as error:
        raise AssertionError("its printed form is refused") from error
    if zlib.crc32(data) % 4 == 0:  # More would leave the reader little of the time.
        compiles(module, target="spirv", opt_level=0)


_SMALL_KERNELS = """
kernel @plain(%x: buffer<vec<f32, 2>>, %y: mut noalias tensor<f32, 2>, %a: f32) cube_dim(32) {
  %sum = plane_sum %a
  store %y[0, 1], %sum
  print "{}", %a
}
kernel @shares(%y: mut buffer<atomic<u32>>, %n: u32) cube_dim(64, 2) index(64) {
  %s: shared<u32, 64> = alloc
  store %s[1], %n
  sync_cube
  %v = load %s[2]
  atomic_add %y[0], %v
}
kernel @multiplies(%y: mut buffer<f32>) cube_dim(32) {
  %a: matrix<f16, 16, 16, a> = alloc
  %b: matrix<f16, 16, 16, b> = alloc
  %c: matrix<f32, 16, 16, acc> = alloc
  matrix_mma %c, %a, %b, %c
  matrix_store %c, %y[0], 16, 1
}
kernel @maps(%m: tensor_map<f16, 8, 16>) cube_dim(32) cluster_dim(2) { }
kernel @tiles(%a: tensor<f16, 2>, %b: tensor<f16, 2>, %c: mut tensor<f32, 2>) tiled {
  %x: tile<16, 16, f16> = tile_load %a[0, 0], 0.0
  %y: tile<16, 16, f16> = tile_load %b[0, 0], 0.0
  %product: tile<16, 16, f32> = tile_matmul %x, %y, 0.0
  tile_store %c[0, 0], %product
}
"""
_small_kernels = functools.cache(lambda: cubec.parse(_SMALL_KERNELS))


def profile_seeds():
    arches = ["sm_75", "sm_90", "sm_120", "apple7", "vulkan1.3", "x86-64-v3", "aarch64"]
    profiles = [*map(cubec.properties, arches), vulkan_ceiling()]
    return [profile.to_json().encode() for profile in profiles]


@refusable
def examine_profile(data):
    """A profile that loads must be saved as it is, and be fit to compile with."""
    properties = cubec.DeviceProperties.from_json(data.decode(errors="replace"))
    assert cubec.DeviceProperties.from_json(properties.to_json()) == properties
    module, target = _small_kernels(), target_of(properties.arch).loaded_format
    kernel = random.Random(zlib.crc32(data)).choice(module.kernels)
    compiles(module, target=target, properties=properties, kernel=kernel, opt_level=0)


class _IdleDevice(HostDevice):
    """Checks and packs a launch as any device does, but neither links nor runs the code."""

    def __init__(self, target, arch):
        super().__init__(arch, cubec.properties(arch))
        self.target = target

    def load(self, artifact, kernel):
        return Code(lambda *launch: None, kernel)

    def encode_tensor_map(self, *description):
        return bytes(128)


@functools.cache
def _idle_clients():
    arches = {"obj": "host", "ptx": "sm_90", "msl": "apple7", "spirv": "vulkan1.3"}
    return [Client(_IdleDevice(target, arch)) for target, arch in arches.items()]


def bundle_seeds():
    """Indexes alone, each with a word for its code."""
    chosen = [("obj", "plain"), ("obj", "shares"), ("msl", "plain"), ("ptx", "plain"), ("ptx", "maps")]
    chosen += [("spirv", "plain"), ("spirv", "shares"), ("ptx", "tiles"), ("spirv", "tiles")]
    arches = {"obj": "x86-64", "ptx": "sm_90", "msl": "apple7", "spirv": "vulkan1.3"}
    artifacts = []
    for target, kernel in chosen:
        whole = cubec.compile(
            _small_kernels(), target=target, arch=arches[target], kernel=kernel, opt_level=0
        )
        code = b"code" if isinstance(whole.code, bytes) else "code"
        artifacts.append(cubec.Artifact(code, whole.manifest))
    return [pack(held)[_HEADER.size :] for held in (*zip(artifacts), artifacts[1::3])]


def mutate_bundle(data, other, choices):
    index, _, code = data.partition(b"\n")
    return mutate_json(index, other.partition(b"\n")[0], choices) + b"\n" + code


_HEADER = struct.Struct("<8sI32s")


def sealed(body):
    return _HEADER.pack(b"\x89CUBEC\r\n", 1, hashlib.sha256(body).digest()) + body


@refusable
def examine_bundle(body):
    """The input is tried as a file, and behind a right checksum. What loads must be fit to launch."""
    refusable(unpack)(b"\x89CUBEC\r\n" + body, "fuzz.bundle")
    bundle = unpack(sealed(body), "fuzz.bundle")
    for client in _idle_clients():
        for name in bundle.kernels():
            _launch(client, bundle, name)


@refusable
def _launch(client, bundle, name):
    kernel = client.kernel(bundle, name)
    described = kernel._variants.general().manifest
    for site in described["sites"]:
        text = SiteFormat(site, described["index_bits"])
        text.render([1] * text.words)
    arguments = [_value_for(client, argument) for argument in described["arguments"]]
    for _ in range(3):  # The third goes through the fast launch.
        kernel.launch(2, *arguments)
    client.sync()


def _value_for(client, argument):
    if argument["kind"] == "scalar":
        return 1
    element = parse_type(argument["element"])
    dtype = dtype_of(element) if element in DTYPE_NAMES else np.float32
    return client.zeros((16,) * min(argument.get("rank", 1), 3), dtype)


TARGETS = {
    "parser": Target(seeds.modules, mutate_tokens, examine_text, 0.4),
    "verifier": Target(seeds.modules, mutate_module, examine_module, 0.02),
    "mlir": Target(mlir_seeds.modules, mutate_mlir, examine_mlir, 0.1),
    "bundle": Target(bundle_seeds, mutate_bundle, examine_bundle, 0.15),
    "profile": Target(profile_seeds, mutate_json, examine_profile, 0.3),
}
