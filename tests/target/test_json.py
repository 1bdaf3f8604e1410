import errno
import json
import os
from contextlib import suppress
from dataclasses import fields

import pytest
from hypothesis import given, settings
from hypothesis import strategies as st

from cubec import CompileError, DeviceProperties, TypeUsage, properties
from cubec.target.device import Features
from cubec.target.registry import profile_names
from cubec.target.vulkan import vulkan_ceiling
from cubec.types import F64

TEXT = properties("sm_90").to_json()


def edited(old, new, text=TEXT):
    assert old in text
    return text.replace(old, new, 1)


def errors(text):
    with pytest.raises(CompileError) as caught:
        DeviceProperties.from_json(text)
    return caught.value.diagnostics


@pytest.mark.parametrize("arch", profile_names())
def test_round_trip(arch):
    text = properties(arch).to_json()
    read = DeviceProperties.from_json(text)
    assert read == properties(arch)
    assert read.to_json() == text


def test_an_edited_profile_round_trips():
    device = properties("apple7")
    device.features.storage_types[F64] = TypeUsage(0)
    device.register_type_usage("vec<e4m3, 4>", TypeUsage.Arithmetic)
    device.register_semantic_type("pipeline")
    device.hardware.num_streaming_multiprocessors = 10
    assert DeviceProperties.from_json(device.to_json()) == device


def test_every_feature_is_written():
    written = json.loads(vulkan_ceiling().to_json())["features"]
    assert list(written) == [field.name for field in fields(Features)]


def test_the_order_does_not_depend_on_the_order_of_edits():
    device = properties("sm_90")
    device.features.storage_types = dict(reversed(device.features.storage_types.items()))
    assert device.to_json() == TEXT


def test_each_fact_has_one_line():
    assert '\n      "tf32": ["Conversion", "Buffer"],\n' in TEXT


def test_a_missing_feature_is_absent():
    document = json.loads(TEXT) | {"features": {"fence": True}}
    assert DeviceProperties.from_json(json.dumps(document)).features == Features(fence=True)


@pytest.mark.parametrize(
    ("old", "new", "place", "words"),
    [
        ('"version": 1', '"version": 2, "matrix": {}', "2", "reads up to version 1"),
        ('"version": 1', '"version": "1"', '"1"', "must be a whole number"),
        ('"sm_90"', '"sm90"', '"sm90"', "did you mean 'sm_90'"),
        ('"sm_90"', '"native"', '"native"', "has no profile"),
        ('"sm_90"', "90", "90", "arch must be a string"),
        ('"device"', '"gpu"', '"gpu"', "choose from system, device"),
        ('"max_bindings"', '"max_binding"', '"max_binding"', "did you mean 'max_bindings'"),
        ('"max_bindings": 512,', "", "{", "hardware lacks 'max_bindings'"),
        ("232448", "true", "true", "must be a whole number"),
        ("232448", "-1", "-1", "from 0 up"),
        ("232448", "1e999", "1e999", "must be a whole number"),
        ('"alignment": 256', '"alignment": 0', "0", "power of two"),
        ('"plane_size_min": 32', '"plane_size_min": 64', "64", "at most plane_size_max (32)"),
        ("[1024, 1024, 64]", "[1024, 64]", "[1024, 64]", "three numbers"),
        ("[1024, 1024, 64]", "[1024, 0, 64]", "0", "each axis of max_cube_dim"),
        ('"fence": true', '"fence": "no"', '"no"', "true or false"),
        ('"fence": true', '"fence": true, "fence": false', '"fence"', "given twice"),
        ('["base"]', '"base"', '"base"', "tma must be a list"),
        ('["base"]', "[[]]", "[]", "must be a string"),
        ('["u32", "u64"]', '["u16"]', '"u16"', "unknown address type"),
        ('"pipeline"', '"pipelines"', '"pipelines"', "did you mean 'pipeline'"),
        ('"Arithmetic"', '"arithmetic"', '"arithmetic"', "did you mean 'Arithmetic'"),
        ('"flex32"', '"flex"', '"flex"', "did you mean 'flex32'"),
        ('"fence": true', '"fence": True', "", "not valid JSON: expecting value"),
    ],
)
def test_an_error_is_shown_at_its_place(old, new, place, words):
    (error,) = errors(edited(old, new))
    at = error.location
    assert at.text[at.column - 1 :][: at.length] == place
    assert words in str(error)


def test_independent_errors_are_reported_together():
    text = edited("232448", "null", edited('"ops", "sync"', '"op", "syn"'))
    assert [error.message for error in errors(text)] == [
        "max_shared_memory_size must be a whole number from 0 up",
        "unknown plane feature 'op'",
        "unknown plane feature 'syn'",
    ]


@pytest.mark.parametrize(
    ("text", "words"),
    [
        ("", "not valid JSON"),
        ("[]", "not a device profile"),
        ("{}", "'version'"),
        ("[" * 10**5, "too deeply"),
    ],
    ids=["empty", "list", "object", "deep"],
)
def test_other_kinds_of_text(text, words):
    assert words in errors(text)[0].message


@settings(deadline=None, database=None)
@given(st.integers(0, len(TEXT)), st.integers(0, 12), st.text('{}[]",:-.0e\\ \nnul', max_size=4))
def test_no_edit_gives_a_traceback(start, length, insert):
    with suppress(CompileError):
        DeviceProperties.from_json(TEXT[:start] + insert + TEXT[start + length :])


@pytest.mark.parametrize("encoding", ["utf-8", "utf-8-sig", "utf-16"])
def test_a_file_saved_on_windows(tmp_path, encoding):
    path = tmp_path / "h100.json"
    path.write_text(TEXT, encoding, newline="\r\n")
    assert DeviceProperties.load(path) == properties("sm_90")

    path.write_text(edited('"arch"', '"arc"'), encoding, newline="\r\n")
    with pytest.raises(CompileError) as caught:
        DeviceProperties.load(path)
    assert str(caught.value).splitlines() == [
        f"{path}:3:3: error: unknown key 'arc'",
        '    3 |   "arc": "sm_90",',
        "      |   ^^^^^",
        "  note: did you mean 'arch'?",
    ]


def test_tabs_no_last_line_end_and_a_path_beyond_ascii(tmp_path):
    (tmp_path / "größe 変.json").write_text(TEXT.replace("  ", "\t").rstrip())
    assert DeviceProperties.load(tmp_path / "größe 変.json") == properties("sm_90")


def test_a_flood_of_errors_is_cut_short():
    assert len(errors(edited('"ops"', ", ".join(['"op"'] * 5000)))) == 100


def test_an_endless_file_is_refused():
    with pytest.raises(CompileError, match="may take 1 MiB at most"):
        DeviceProperties.load("/dev/zero")


def test_text_that_kept_its_byte_order_mark():
    assert DeviceProperties.from_json("\ufeff" + TEXT) == properties("sm_90")


def test_files_that_cannot_be_read_or_written(tmp_path):
    (tmp_path / "binary").write_bytes(b"\x93NUMPY\xff")
    for name, words in ("absent", "cannot read"), ("", "cannot read"), ("binary", "not text"):
        with pytest.raises(CompileError, match=words):
            DeviceProperties.load(tmp_path / name)
    for name in "absent/h100.json", "":
        with pytest.raises(CompileError, match="cannot write"):
            properties("sm_90").save(tmp_path / name)


def test_save_keeps_links_and_permissions(tmp_path):
    path, link = tmp_path / "h100.json", tmp_path / "link.json"
    path.touch(0o640)
    link.symlink_to(path)
    properties("sm_90").save(link)
    assert (path.read_text(), path.stat().st_mode & 0o777) == (TEXT, 0o640)
    assert sorted(tmp_path.iterdir()) == [path, link]


def test_save_writes_into_a_pipe(tmp_path):
    os.mkfifo(tmp_path / "pipe")
    with open(os.open(tmp_path / "pipe", os.O_RDONLY | os.O_NONBLOCK)) as pipe:
        properties("sm_90").save(tmp_path / "pipe")
        assert pipe.read() == TEXT


def test_a_failed_save_leaves_the_old_file(tmp_path, monkeypatch):
    def fail(*paths):
        raise OSError(errno.ENOSPC, "No space left on device")

    path = tmp_path / "h100.json"
    path.write_text("old")
    monkeypatch.setattr(os, "replace", fail)
    with pytest.raises(CompileError, match="No space left"):
        properties("sm_90").save(path)
    assert [file.read_text() for file in tmp_path.iterdir()] == ["old"]
