"""Runs each fuzzer in a process of its own, since libFuzzer ends the process when it is done."""

import os
import random
import subprocess
import sys
import traceback
import zlib
from pathlib import Path

import click

_NAMES = ("parser", "verifier", "mlir", "bundle", "profile")
_HANG_SECONDS = 60


@click.command()
@click.argument("names", nargs=-1, type=click.Choice(_NAMES))
@click.option("--seconds", default=600, show_default=True, help="For each fuzzer.")
@click.option("--folder", default="build/fuzz", show_default=True, type=click.Path(path_type=Path))
@click.option("--in-process", is_flag=True, hidden=True)
def main(names, seconds, folder, in_process):
    """Fuzz the readers of modules, MLIR, bundles and profiles, or those named."""
    if in_process:
        fuzz(names[0], seconds, folder / names[0])
    failed = False
    for name in names or _NAMES:
        if name == "mlir" and not (folder / name).exists():
            save_mlir_of_tests(folder / name / "corpus")
        options = [f"--seconds={seconds}", f"--folder={folder}", "--in-process"]
        status = subprocess.run([sys.executable, "-m", __package__, name, *options]).returncode
        findings = list((folder / name).glob("findings/*"))
        click.echo(f"{name}: exit status {status}, {len(findings)} files in {folder / name / 'findings'}")
        failed |= bool(status or findings)
    sys.exit(failed)


def save_mlir_of_tests(corpus):
    os.environ["CUBEC_TEST_EXHAUSTIVE"] = "1"
    from tests.fuzz.inputs.mlir_seeds import read_by_tests

    corpus.mkdir(parents=True)
    for number, text in enumerate(read_by_tests()):
        (corpus / f"test-{number}").write_bytes(text)


def fuzz(name, seconds, folder):
    import atheris

    os.environ["CUBEC_CACHE"] = "off"
    # Not in a `with`: cubec imports most of itself at first use.
    atheris.instrument_imports(include=["cubec"]).__enter__()
    from cubec.ir import limits
    from tests.fuzz.inputs.targets import MOST_OPS, TARGETS

    limits.MAX_OPS = MOST_OPS
    target = TARGETS[name]
    corpus, findings = folder / "corpus", folder / "findings"
    corpus.mkdir(parents=True, exist_ok=True)
    findings.mkdir(exist_ok=True)
    for number, seed in enumerate(target.seeds()):
        (corpus / f"seed-{number}").write_bytes(seed)
    seeds = [path.read_bytes() for kind in ("seed", "test") for path in sorted(corpus.glob(f"{kind}-*"))]

    def examine(data):
        try:
            target.examine(data)
        except Exception as error:
            save_finding(findings, data, error)

    def mutate(data, most_bytes, seed):
        choices = random.Random(seed)
        if choices.random() < target.share_by_bytes:
            return atheris.Mutate(data, most_bytes)
        return target.mutate(data, choices.choice(seeds), choices)[:most_bytes]

    flags = [f"-max_total_time={seconds}", f"-timeout={_HANG_SECONDS}", "-max_len=16384", "-len_control=0"]
    flags += [f"-artifact_prefix={findings}/", "-print_final_stats=1", "-mutate_depth=1"]
    flags += [f"-report_slow_units={_HANG_SECONDS}"]
    atheris.Setup([sys.argv[0], str(corpus), *flags], examine, custom_mutator=mutate)
    atheris.Fuzz()


def save_finding(findings, data, error):
    """Keeps the shortest input for each place that raises, so that the search can go on."""
    cause = error.__cause__ or error
    frames = [(frame.filename, frame.lineno) for frame in traceback.extract_tb(cause.__traceback__)]
    path = findings / f"{type(cause).__name__}-{zlib.crc32(ascii(frames[-2:]).encode()):08x}"
    if not path.exists() or len(data) < path.stat().st_size:
        path.write_bytes(data)
        path.with_suffix(".txt").write_text("".join(traceback.format_exception(error)), errors="replace")


main()
