"""Artifacts, and the bundle: one file of them, for one or more targets. docs/cache.md gives its layout."""

from __future__ import annotations

import hashlib
import json
import os
import struct
from collections.abc import Iterable
from dataclasses import dataclass
from typing import Literal, NamedTuple, TypedDict

from cubec.artifact.manifest import MANIFEST_VERSION, Manifest
from cubec.diagnostics import CompileError, Location
from cubec.support.files import save_file
from cubec.support.validation import validate

_MAGIC = b"\x89CUBEC\r\n"
"""No UTF-8 text starts so."""
_VERSION = 1
_HEADER = struct.Struct("<8sI32s")
"""The magic, the version, and the SHA-256 of all that follows."""


@dataclass(frozen=True, repr=False)
class Artifact:
    """Code for one target, and all that a host program needs to launch it."""

    code: str | bytes
    manifest: Manifest

    @property
    def header(self) -> str:
        """The C header that launches these kernels, for code for the CPU, PTX or a cubin."""
        from cubec.artifact.header.writer import c_header

        return c_header(self.manifest, self.code)

    def save(self, path: str | os.PathLike[str]) -> None:
        """Writes a bundle of this one artifact, for `client.kernel`, whole or not at all."""
        if self.manifest["target"] == "interp":
            raise CompileError.at(
                None, "the interpreter has no code to save", "save what cubec.compile gives"
            )
        save_file(os.fspath(path), pack([self]), "the bundle")

    def __repr__(self) -> str:
        names = ", ".join(kernel["name"] for kernel in self.manifest["kernels"])
        return f"<Artifact {self.manifest['target']} for {self.manifest['arch']}: {names}>"


class _Item(TypedDict):
    manifest: Manifest
    encoding: Literal["utf-8", "binary"]
    code_bytes: int


class Bundle(NamedTuple):
    name: str
    artifacts: tuple[Artifact, ...]

    def kernels(self) -> list[str]:
        names = (kernel["name"] for each in self.artifacts for kernel in each.manifest["kernels"])
        return list(dict.fromkeys(names))

    def damaged(self, problem: str) -> CompileError:
        return _damaged(self.name, problem)


def is_bundle(start: bytes) -> bool:
    """Whether a file that starts with these bytes is a bundle, or what is left of one."""
    return bool(start) and _MAGIC.startswith(start[: len(_MAGIC) - 2])


def pack(artifacts: Iterable[Artifact]) -> bytes:
    items: list[_Item] = []
    codes = []
    for artifact in artifacts:
        code = artifact.code
        codes.append(code.encode(errors="surrogatepass") if isinstance(code, str) else code)
        items.append(
            {
                "manifest": artifact.manifest,
                "encoding": "utf-8" if isinstance(code, str) else "binary",
                "code_bytes": len(codes[-1]),
            }
        )
    body = b"".join([json.dumps(items, separators=(",", ":")).encode(), b"\n", *codes])
    return _HEADER.pack(_MAGIC, _VERSION, hashlib.sha256(body).digest()) + body


def unpack_own(data: bytes) -> tuple[Artifact, ...]:
    """Takes what this very compiler packed, unchecked."""
    index, _, codes = data[_HEADER.size :].partition(b"\n")
    return _artifacts(json.loads(index), codes)


def unpack(data: bytes, name: str) -> Bundle:
    """Takes any bytes. Raises CompileError unless they are a sound bundle."""
    from cubec.artifact.consistency import check_manifest

    if len(data) < _HEADER.size:
        raise _damaged(name, "it is cut short")
    magic, version, checksum = _HEADER.unpack_from(data)
    body = data[_HEADER.size :]
    if magic == _MAGIC and version > _VERSION:
        raise _newer(name, "the bundle", version, _VERSION)
    if (magic, version, checksum) != (_MAGIC, _VERSION, hashlib.sha256(body).digest()):
        raise _damaged(name, "it is cut short or altered, so its checksum is wrong")
    index, _, codes = body.partition(b"\n")
    try:
        items = json.loads(index)
        for item in items if isinstance(items, list) else ():
            match item:
                case {"manifest": {"version": int(version)}} if version > MANIFEST_VERSION:
                    raise _newer(name, "a manifest in the bundle", version, MANIFEST_VERSION)
        validate(items, list[_Item], ("index",))
        for item in items:
            check_manifest(item["manifest"])
        if not items or sum(item["code_bytes"] for item in items) != len(codes):
            raise ValueError("its index does not match its code")
        return Bundle(name, _artifacts(items, codes))
    except (ValueError, RecursionError) as error:
        raise _damaged(name, str(error)) from None


def _artifacts(items: list[_Item], codes: bytes) -> tuple[Artifact, ...]:
    artifacts, start = [], 0
    for item in items:
        code = codes[start : start + item["code_bytes"]]
        start += len(code)
        is_text = item["encoding"] == "utf-8"
        artifacts.append(Artifact(code.decode(errors="surrogatepass") if is_text else code, item["manifest"]))
    return tuple(artifacts)


def _damaged(name: str, problem: str) -> CompileError:
    remedy = "copy it again, or make it again with `cubec bundle`"
    return CompileError.at(Location(name), f"the bundle is damaged: {problem}", remedy)


def _newer(name: str, what: str, version: int, known: int) -> CompileError:
    message = f"{what} has version {version}, but this cubec reads up to version {known}"
    return CompileError.at(Location(name), message, "upgrade cubec, or make the bundle again with this one")
