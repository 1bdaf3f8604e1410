"""Writes the header. docs/manifest.md describes what a C program finds in it.

A name from the source always follows a prefix, so it can be neither a keyword nor another header's macro.
"""

import hashlib
import math
import re
from importlib.resources import files

import jinja2

from cubec import types as t
from cubec.artifact.header import literals
from cubec.artifact.manifest import MANIFEST_VERSION, Argument, FaultWord, KernelManifest, Manifest, Param
from cubec.diagnostics import CompileError
from cubec.support.names import Namer

_NATIVE_TYPES = {"bool": "bool", "f32": "float", "flex32": "float", "tf32": "float", "f64": "double"}
_PREFIXES = {"scalar": "arg", "pointer": "arg", "length": "len", "shape": "shape", "stride": "stride"}


def c_header(manifest: Manifest) -> str:
    if (version := manifest["version"]) > MANIFEST_VERSION:
        problem = f"the manifest has version {version}, but this cubec reads up to version {MANIFEST_VERSION}"
        raise CompileError.at(None, problem, "upgrade cubec, or compile the kernel again")
    if "triple" not in manifest:
        raise CompileError.at(
            None, f"code for the target '{manifest['target']}' has no C header", "compile with target='obj'"
        )
    folder = files(__package__)
    environment = jinja2.Environment(
        trim_blocks=True, keep_trailing_newline=True, undefined=jinja2.StrictUndefined
    )
    comptime = _comptime_macros(manifest["options"]["constants"])
    return environment.from_string((folder / "frame.h.jinja").read_text(encoding="utf-8")).render(
        arch=manifest["arch"],
        triple=manifest["triple"],
        mode=manifest["options"]["mode"],
        # By content, so that two different kernels of one name are an error, and neither is silently lost.
        guard=f"CUBEC_H_{hashlib.sha256(ascii(manifest).encode()).hexdigest()[:16].upper()}",
        fault_words=FaultWord,
        support=(folder / "support.h").read_text(encoding="utf-8"),
        kernels=[_KernelDeclaration(kernel, comptime) for kernel in manifest["kernels"]],
    )


class _KernelDeclaration:
    """The pieces of C that the frame sets out for one kernel."""

    def __init__(self, kernel: KernelManifest, comptime: dict[str, str]) -> None:
        self.symbol = kernel["symbol"]
        stem = self.symbol.removeprefix("cube")
        self.prefix, self.macro = f"cubec{stem}", f"CUBEC{stem}"
        self.quoted_name = literals.string(kernel["name"])
        self.title = literals.string(f"kernel '{kernel['name']}'")
        self.constants = _size_macros(kernel) | comptime
        self.sites = [literals.site(site) for site in kernel["sites"]]

        self.declared: list[str] = []
        self.parameters: list[str] = []
        self.passed: list[str] = []
        self.arrays: list[str] = []
        self.extents = 0
        self.members: list[str] = []
        self.offsets: dict[str, int] = {}
        self.values: dict[str, str] = {}
        """What `bind` gives each member."""

        namer = Namer()
        for argument in kernel["arguments"]:
            name = namer.fresh(argument["name"])
            self._take(argument, name, f"kernel '{kernel['name']}': parameter '{argument['name']}'")
            for param in kernel["params"]:
                if param["name"] == argument["name"] and param["role"] != "fault_buffer":
                    self._place(param, argument, name)
            self.extents += 2 * argument.get("rank", 0)
        if kernel["sites"]:
            self.members.append("uint32_t *faults")
            self.offsets["faults"] = kernel["params"][-1]["offset"]
        self.members = self.members or ["char unused"]

    def _take(self, argument: Argument, name: str, title: str) -> None:
        """Adds an argument to the signatures, and an array to the checks."""
        self.declared.append(literals.string(f"{argument['name']}: {argument['type']}"))
        parameters = {f"arg_{name}": _declaration(argument, name)}
        if argument["kind"] == "buffer":
            parameters[f"len_{name}"] = f"size_t len_{name}"
            layout = f"&len_{name}, NULL"
        elif argument["kind"] != "scalar":
            for extent in (f"shape_{name}", f"stride_{name}"):
                parameters[extent] = f"const size_t {extent}[{argument['rank']}]"
            layout = f"shape_{name}, stride_{name}"
        self.parameters.append(", ".join(parameters.values()))
        self.passed += parameters
        if argument["kind"] != "scalar":
            sizes = f"{argument['rank']}, sizeof *arg_{name}, {argument['lanes']}, {argument['alignment']}"
            sizes += f", {argument.get('row_alignment', 0)}"
            rules = f"{argument['max_length']}u, {argument['mutable']}, {argument['noalias']}".lower()
            self.arrays.append(f"{{{literals.string(title)}, arg_{name}, {layout}, {sizes}, {rules}, 0}}")

    def _place(self, param: Param, argument: Argument, name: str) -> None:
        """Adds a param to the struct. A tensor's shape is one member, and so are its strides."""
        member = f"{_PREFIXES[param['role']]}_{name}"
        if param["role"] in ("scalar", "pointer"):
            declaration = _declaration(argument, name)
            self.values[member] = member
        else:
            index, rank, axis = _c_type(param["type"]), argument["rank"], param.get("axis")
            declaration = f"{index} {member}" + f"[{rank}]" * (axis is not None)
            extent = self.extents + rank * (param["role"] == "stride") + (axis or 0)
            self.values[member + f"[{axis}]" * (axis is not None)] = f"({index})extents[{extent}]"
        if member not in self.offsets:
            self.members.append(declaration)
            self.offsets[member] = param["offset"]


def _declaration(argument: Argument, name: str) -> str:
    element = _c_type(argument["element"])
    if argument["kind"] == "scalar":
        return f"{element} arg_{name}"
    return f"{'' if argument['mutable'] else 'const '}{element} *arg_{name}"


def _c_type(element: str) -> str:
    """A float that C lacks is given as its bits."""
    ty = t.element_of(t.parse_type(element))
    return _NATIVE_TYPES.get(element) or f"{'' if ty.is_signed else 'u'}int{ty.bits}_t"


def _size_macros(kernel: KernelManifest) -> dict[str, str]:
    units = math.prod(kernel["cube_dim"])
    prints = any(site["kind"] == "print" for site in kernel["sites"])
    sizes = {
        **{f"CUBE_DIM_{axis}": size for axis, size in zip("XYZ", kernel["cube_dim"], strict=True)},
        "UNITS": units,
        "MAX_CUBES": (2 ** kernel["index_bits"] - 1) // units,
        "SCRATCH_BYTES": kernel["scratch_bytes"],
        "FAULT_WORDS": int(FaultWord.END if prints else FaultWord.RECORDS) * bool(kernel["sites"]),
    }
    return {name: literals.integer(size) for name, size in sizes.items()}


def _comptime_macros(constants: dict[str, str]) -> dict[str, str]:
    """Those that can size an array or decide an `#if`."""
    namer = Namer()
    numbers = {name: {"true": "1", "false": "0"}.get(text, text) for name, text in constants.items()}
    return {
        f"COMPTIME_{namer.fresh(name)}": literals.integer(int(text))
        for name, text in numbers.items()
        if re.fullmatch(r"-?\d+", text)
    }
