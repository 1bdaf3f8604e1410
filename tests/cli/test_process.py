"""The command as a process: its start, its streams and files, and its ways of ending."""

import json
import os
import pty
import signal
import subprocess
import sys
from pathlib import Path

import pytest

import cubec
from cubec.passes import pipeline
from tests.cli.calling import COMMAND, COMPILE, listing, shell

needs_dev_full = pytest.mark.skipif(not os.path.exists("/dev/full"), reason="needs /dev/full")


def test_help_imports_nothing_heavy():
    outcome = shell("cubec --help && cubec compile --help", PYTHONPROFILEIMPORTTIME="1")
    imported = {line.split("|")[-1].strip().split(".")[0] for line in outcome.err.splitlines()}
    assert "--target" in outcome.out
    assert "click" in imported
    assert not imported & {"numpy", "xdsl", "lark", "llvmlite", "cuda", "jinja2"}


def test_version_and_wrong_subcommands(cli):
    assert cli("--version") == (0, f"cubec {cubec.__version__}\n", "")
    cli("").assert_failed(2, "Usage: cubec")
    cli("build").assert_failed(2, "No such command 'build'")


def test_devices(cli):
    names = [device.client_name for device in cubec.devices()]
    assert [line.split()[0] for line in cli("devices").out.splitlines()] == ["DEVICE", *names]
    listed = json.loads(cli("devices --json").out)
    assert [device["client_name"] for device in listed] == names
    assert listed[-1]["kind"] == "cpu"


def test_an_output_keeps_its_link_and_its_rights(cli):
    Path("real").write_text("old")
    Path("real").chmod(0o640)
    Path("link").symlink_to("real")
    assert cli(COMPILE + " -o link").status == 0
    assert Path("link").is_symlink()
    assert (Path("real").read_text(), Path("real").stat().st_mode & 0o777) == (cli(COMPILE).out, 0o640)


def test_dev_stdout_appends_where_the_shell_does(cli):
    assert shell(f"echo first > log; cubec {COMPILE} -o /dev/stdout >> log") == (0, "", "")
    assert Path("log").read_text() == "first\n" + cli(COMPILE).out


def test_a_write_that_stops_half_way_leaves_the_old_file():
    Path("out").write_text("old")
    outcome = shell(f"ulimit -f 1; cubec {COMPILE} -o out", PYTHONDONTWRITEBYTECODE="1")
    outcome.assert_failed(1, "out: error: cannot write it: File too large")
    assert (listing(), Path("out").read_text()) == (["out", "saxpy.cube"], "old")


@needs_dev_full
@pytest.mark.parametrize("line", ["--help", COMPILE + " --manifest m.json"])
def test_a_full_standard_output(line):
    outcome = shell(f"cubec {line} > /dev/full")
    outcome.assert_failed(1, "No space left on device")
    assert "Exception" not in outcome.err
    assert listing() == ["saxpy.cube"]


@pytest.mark.parametrize("line", ["--version", "cache", "properties sm_90"])
def test_a_closed_standard_output_is_no_success(line):
    shell(f"cubec {line} >&-").assert_failed(1, "Bad file descriptor")


@needs_dev_full
@pytest.mark.parametrize(
    "line",
    [
        "check saxpy.cube --arch apple7",
        "opt --list",
        "devices",
        "selftest --device interp --only debug",
        "run k.cube --device interp --cube-count 1 --arg y=zeros:1",
    ],
)
def test_a_full_standard_output_is_named(cli, monkeypatch, line):
    Path("k.cube").write_text("kernel @k(%y: mut buffer<u8>) cube_dim(1) { }")
    with open("/dev/full", "w") as full, monkeypatch.context() as redirected:
        redirected.setattr(sys, "stdout", full)
        outcome = cli(line)
    assert outcome == (1, "", "<stdout>: error: cannot write it: No space left on device\n")


@needs_dev_full
@pytest.mark.parametrize("where", ["&-", "/dev/full"])
def test_a_lost_message_changes_neither_the_status_nor_the_output(where):
    assert shell(f"cubec compile 2>{where}") == (2, "", "")


@pytest.mark.parametrize("line", ["devices", COMPILE + " --manifest m.json"])
def test_a_closed_pipe_ends_the_command_in_silence(line):
    reading, writing = os.pipe()
    os.close(reading)
    done = subprocess.run([*COMMAND, *line.split()], stdout=writing, stderr=subprocess.PIPE)
    os.close(writing)
    assert (done.returncode, done.stderr, listing()) == (1, b"", ["saxpy.cube"])


def test_an_object_file_is_not_written_to_a_terminal():
    ends = pty.openpty()
    line = [*COMMAND, "compile", "saxpy.cube", "--target", "obj"]
    done = subprocess.run(line, stdout=ends[1], stderr=subprocess.PIPE, text=True, timeout=60)
    for end in ends:
        os.close(end)
    assert done.returncode == 2
    assert "binary output is not written to a terminal; give -o FILE" in done.stderr


def test_a_locale_that_is_not_utf_8():
    text = 'kernel @k(%y: mut buffer<u8>) cube_dim(1) { print "größe"; assert false, "ß" }'
    Path("é.cube").write_text(text, encoding="utf-8")
    ascii_only = {"LC_ALL": "C", "PYTHONUTF8": "0", "PYTHONCOERCECLOCALE": "0"}
    outcome = shell("cubec run é.cube --device interp --cube-count 1 --arg y=zeros:1", **ascii_only)
    assert (outcome.status, outcome.out) == (1, "gr\\xf6\\xdfe\n")
    assert ".cube:1:60: assertion failed: " in outcome.err


def test_ctrl_c_ends_a_kernel_that_never_would():
    Path("k.cube").write_text(
        "kernel @k(%y: mut buffer<atomic<u8>>) cube_dim(1) { loop { atomic_add %y[0], 1 } }"
    )
    script = """if True:
        import os, signal, threading
        from cubec.cli.main import main
        from cubec.runtime.kernel import Kernel

        def launch_and_interrupt(*arguments, launch=Kernel.launch):
            threading.Timer(0.2, os.kill, (os.getpid(), signal.SIGINT)).start()
            launch(*arguments)

        signal.signal(signal.SIGINT, signal.default_int_handler)
        Kernel.launch = launch_and_interrupt
        main("run k.cube --device cpu --cube-count 1 --arg y=zeros:1".split())
    """
    done = subprocess.run([sys.executable, "-c", script], capture_output=True, timeout=60)
    assert (done.returncode, done.stderr) == (-signal.SIGINT, b"")


def _raising(error):
    def function(*arguments):
        raise error

    return function


def test_ctrl_c_while_writing_leaves_no_file(cli, monkeypatch):
    monkeypatch.setattr("os.replace", _raising(KeyboardInterrupt))
    assert cli(COMPILE + " -o out") == (130, "", "\n")
    assert listing() == ["saxpy.cube"]


@pytest.mark.parametrize("where", ["pass", "parser"])
def test_a_bug_of_ours_leaves_a_reproducer(cli, monkeypatch, where):
    crash = _raising(KeyError("two\nlines"))
    with monkeypatch.context() as broken:
        if where == "pass":
            broken.setattr(pipeline, "METAL", (pipeline.Pass("odd", crash),))
        else:
            broken.setattr("cubec.ir.loading.parse_source", crash)
        outcome = cli(COMPILE + " -o out")
    outcome.assert_failed(
        70, "internal error in the pass odd" if where == "pass" else "internal error: KeyError"
    )
    reproducer = Path(outcome.err.split()[-1])
    assert listing() == [reproducer.name, "saxpy.cube"]
    alone = "compile FILE --target msl --arch apple7 --mode checked -O2"
    command = alone if where == "pass" else f"{COMPILE} -o out"
    assert f"// $ cubec {command}\n// \n// Traceback" in reproducer.read_text()
    assert str(cubec.load(reproducer)) == str(cubec.load("saxpy.cube"))
