"""The pieces of C that the templates set out for one kernel.

A name from the source always follows a prefix, so it can be neither a keyword nor another header's macro.
"""

import math

from cubec import types as t
from cubec.artifact.header import literals
from cubec.artifact.manifest import Argument, FaultWord, KernelManifest, Param
from cubec.diagnostics import CompileError
from cubec.support.names import Namer

_NATIVE_TYPES = {"bool": "bool", "f32": "float", "flex32": "float", "tf32": "float", "f64": "double"}
_PREFIXES = {"scalar": "arg", "pointer": "arg", "length": "len", "shape": "shape", "stride": "stride"}
_PREFIXES |= {"tensor_map": "map"}


class KernelDeclaration:
    """`constants` starts with the sizes that a launch needs. The writer adds the `comptime` ones."""

    def __init__(self, kernel: KernelManifest, prefix: str) -> None:
        self.symbol = kernel["symbol"]
        stem = self.symbol.removeprefix("cube")
        self.prefix, self.macro = prefix + stem, prefix.upper() + stem
        self.quoted_name = literals.string(kernel["name"])
        self.title = literals.string(f"kernel '{kernel['name']}'")
        self.constants = _size_macros(kernel)
        self.launch = _launch_settings(kernel)
        self.sites = [literals.site(site) for site in kernel["sites"]]

        self.declared: list[str] = []
        self.parameters: list[str] = []
        self.passed: list[str] = []
        self.arrays: list[str] = []
        self.extents = 0
        self.members: list[str] = []
        self.offsets: dict[str, int] = {}
        self.values: dict[str, str] = {}
        """What each member is given, but for the tensor maps and the fault buffer."""
        self.in_order: list[str] = []
        """The member, or the item of one, that holds each of the code's params."""
        self.maps: list[str] = []
        self.derived_maps: list[str] = []
        self.persistent = kernel.get("persistent")
        self.is_derived = bool(self.persistent or kernel.get("derived_maps"))
        self._places: dict[str, str] = {}
        """Of each argument, among the arrays and among the extents."""

        namer = Namer()
        for argument in kernel["arguments"]:
            name = namer.fresh(argument["name"])
            self._places[argument["name"]] = f"{len(self.arrays)}, {self.extents}"
            self._take(argument, name, f"kernel '{kernel['name']}': parameter '{argument['name']}'")
            for param in kernel["params"]:
                if param["name"] == argument["name"] and param["role"] in _PREFIXES:
                    self._place(param, argument, name)
            self.extents += 2 * argument.get("rank", 0)
        self._add_derived(kernel)
        if kernel["sites"]:
            self.members.append("uint32_t *faults")
            self.offsets["faults"] = kernel["params"][-1]["offset"]
            self.in_order.append("faults")
        self.members = self.members or ["char unused"]

    def _take(self, argument: Argument, name: str, title: str) -> None:
        """Adds an argument to the signatures, and an array to the checks."""
        self.declared.append(literals.string(f"{argument['name']}: {argument['type']}"))
        if argument["kind"] == "tensor_map":
            self.maps.append(self._map(argument, name, title))
            argument = argument | {"lanes": 1, "noalias": False, "max_length": 2**64 - 1}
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

    def _map(self, argument: Argument, name: str, title: str) -> str:
        """The initialiser of a `cubec2_map`."""
        if "tile" not in argument:
            remedy = "give it an element and a tile, as in tensor_map<f16, 128, 64>"
            raise CompileError.at(None, f"{title} fits no array, so a header cannot launch it", remedy)
        places = self._places[argument["name"]]
        return _map_initialiser(
            argument["element"], argument["tile"], argument["swizzle"], places, f"map_{name}"
        )

    def _add_derived(self, kernel: KernelManifest) -> None:
        """The params that follow those of the arguments."""
        elements = {argument["name"]: argument["element"] for argument in kernel["arguments"]}
        params = [param for param in kernel["params"] if param["role"] in ("derived_map", "requested")]
        for number, param in enumerate(params):
            member = f"{param['role']}_{number}"
            self.in_order.append(member)
            self.offsets[member] = param["offset"]
            if param["role"] == "requested":
                self.members.append(f"{_c_type(param['type'])} {member}")
                self.values[member] = f"({_c_type(param['type'])})cubes_{'xyz'[param['axis']]}"
                continue
            self.members.append(f"unsigned char {member}[128]")
            name, entry = param["name"], kernel["derived_maps"][number]
            described = _map_initialiser(
                elements[name], entry["tile"], entry["swizzle"], self._places[name], member
            )
            axes, written = literals.braced(entry["axes"]), str(entry["mutable"]).lower()
            self.derived_maps.append(f"{{{described}, {axes}, {written}}}")

    def _place(self, param: Param, argument: Argument, name: str) -> None:
        """Adds a param to the struct. A tensor's shape is one member, and so are its strides."""
        member = f"{_PREFIXES[param['role']]}_{name}"
        axis = param.get("axis")
        self.in_order.append(item := member + f"[{axis}]" * (axis is not None))
        if param["role"] == "tensor_map":
            declaration = f"unsigned char {member}[128]"
        elif param["role"] in ("scalar", "pointer"):
            declaration = _declaration(argument, name)
            self.values[member] = member
        else:
            index, rank = _c_type(param["type"]), argument["rank"]
            declaration = f"{index} {member}" + f"[{rank}]" * (axis is not None)
            extent = self.extents + rank * (param["role"] == "stride") + (axis or 0)
            self.values[item] = f"({index})extents[{extent}]"
        if member not in self.offsets:
            self.members.append(declaration)
            self.offsets[member] = param["offset"]


def _map_initialiser(element: str, tile: list[int], swizzle: int, places: str, member: str) -> str:
    """Of a `cubec2_map`."""
    bits, pattern = 8 * t.size_of(t.parse_type(element), 32), f"{swizzle}B" if swizzle else "NONE"
    layout = f"CUBEC2_TENSOR_MAP_DATA_TYPE_UINT{bits}, CUBEC2_TENSOR_MAP_SWIZZLE_{pattern}"
    return f"{{{places}, {layout}, {literals.braced(reversed(tile))}, params.{member}}}"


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
        **{
            f"CLUSTER_DIM_{axis}": size
            for axis, size in zip("XYZ", kernel.get("cluster_dim", ()), strict=False)
        },
        "UNITS": units,
        "MAX_CUBES": (2 ** kernel["index_bits"] - 1) // (1 if "persistent" in kernel else units),
        **({"SCRATCH_BYTES": kernel["scratch_bytes"]} if "scratch_bytes" in kernel else {}),
        "FAULT_WORDS": int(FaultWord.END if prints else FaultWord.RECORDS) * bool(kernel["sites"]),
    }
    return {name: literals.integer(size) for name, size in sizes.items()}


def _launch_settings(kernel: KernelManifest) -> str:
    """Those members of a `cubec2_cuda_kernel`."""
    dims = map(literals.braced, (kernel["cube_dim"], kernel.get("cluster_dim", (1, 1, 1))))
    starts_early = str(kernel.get("starts_early", False)).lower()
    return ", ".join([*dims, str(kernel.get("dynamic_shared_bytes", 0)), starts_early])
