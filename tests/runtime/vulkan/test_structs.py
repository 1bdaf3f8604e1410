"""The runtime's structs, constants and signatures are those of Khronos's headers."""

import ctypes
import re
import subprocess

from cubec.runtime.vulkan import structs as vk
from cubec.runtime.vulkan.functions import SIGNATURES
from tests.helpers import lacks, require
from tests.validation import installed

_BYTES = {"p": 8, "q": 8, "u": 4, "r": 4}


def test_every_declaration_matches_the_headers():
    if not (header := installed("include/vulkan/vulkan_core.h")):
        lacks("Vulkan's headers beside its validation layer (see docs/contributing.md)")
    text, claims = header.read_text(), []
    for name, value in vars(vk).items():
        if isinstance(value, int) and name.isupper():
            claims.append(f"VK_{name} == {value}{'ull' * (value > 0)}")
        elif hasattr(value, "_fields_"):
            claims.append(f"sizeof(Vk{name}) == {ctypes.sizeof(value)}")
            for field, _ in value._fields_:
                if not field.startswith("_"):
                    claims.append(f"offsetof(Vk{name}, {field}) == {getattr(value, field).offset}")
                    claims.append(f"sizeof(((Vk{name}*)0)->{field}) == {getattr(value, field).size}")
            if value.structure_type is not None:
                pattern = f"VK_STRUCTURE_TYPE_{'_?'.join(name.upper())}(?= =)"
                claims.append(f"{re.search(pattern, text)[0]} == {value.structure_type}")
    for name, signature in SIGNATURES.items():
        result, parameters = re.search(rf"typedef (\w+) \(VKAPI_PTR \*PFN_vk{name}\)\((.*)\);", text).groups()
        types = [re.sub(r"\w+$", "", each) for each in parameters.split(",")]
        returned, codes = signature.split()
        assert (result == "void") == (returned == "v"), name
        pairs = [*zip(types, codes, strict=True), *[(result, returned)] * (returned != "v")]
        claims += [f"sizeof({type}) == {_BYTES[code]} /* vk{name} */" for type, code in pairs]
    assert len(claims) > 500
    source = "#include <stddef.h>\n#include <vulkan/vulkan_core.h>\n"
    source += "".join(f'_Static_assert({claim}, "");\n' for claim in claims)
    command = [require("clang"), "-fsyntax-only", "-I", header.parent.parent, "-x", "c", "-"]
    done = subprocess.run(command, input=source, capture_output=True, text=True)
    assert done.returncode == 0, done.stderr
