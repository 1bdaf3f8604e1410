"""The long mode: python -m tests.fuzz --device cpu --count 10000 --seed 0 --jobs 16"""

import re
import sys
import threading
import time
from collections import Counter
from concurrent.futures import ThreadPoolExecutor
from pathlib import Path

import click

from tests.fuzz.compare import ALLOWED, DEVICES, OPT_LEVELS
from tests.fuzz.generator import DEFAULT_SIZE
from tests.fuzz.shrink import shrink
from tests.fuzz.worker import Worker

# Each attempt at a crash starts a new process, and each at a hang waits for it too.
_ATTEMPTS = {"crash": 60, "hang": 0}
_OTHER_ATTEMPTS = 400
_INTERPRETER_SLOWDOWN = 5


class Campaign:
    def __init__(self, device, seeds, options, seconds, folder, shrinks):
        self.device, self.options, self.seconds, self.folder = device, options, seconds, folder
        self.tally = Counter()
        self._seeds = iter(seeds)
        self._shrinks = threading.Semaphore(shrinks)
        self._lock = threading.Lock()

    def work(self):
        worker = Worker(self.device, self.seconds)
        try:
            while (seed := next(self._seeds, None)) is not None:
                case = worker.generate(seed, self.options)
                finding = worker.examine(case)
                with self._lock:
                    self.tally[finding.kind if finding else "agreed"] += 1
                if finding and finding.kind not in ALLOWED:
                    self._record(worker, seed, case, finding)
        finally:
            worker.stop()

    def cancel(self):
        self._seeds = iter(())

    def _record(self, worker, seed, case, finding):
        name = re.sub(r"\W", "_", f"test_{self.device}_{seed}")
        path = self.folder / f"{name}.py"
        self.folder.mkdir(parents=True, exist_ok=True)

        def save(failing, found):
            path.write_text(failing.as_test(self.device, found))
            path.with_suffix(".cube").write_text(failing.as_cube(found))

        save(case, finding)
        click.echo(f"{path}: {str(finding).splitlines()[0]}")
        if not self._shrinks.acquire(blocking=False):
            return
        levels = [level for level in OPT_LEVELS if finding.stage == f"-O{level}"]

        def still_fails(smaller):
            found = worker.examine(smaller, levels)
            if same := bool(found) and _symptom(found) == _symptom(finding):
                save(smaller, found)
            return same

        shrink(case, still_fails, _ATTEMPTS.get(finding.kind, _OTHER_ATTEMPTS))
        click.echo(f"{path.with_suffix('.cube')}, after shrinking:\n{path.with_suffix('.cube').read_text()}")


def _symptom(finding):
    """What must stay the same while a case shrinks, or it could turn into another, less interesting, one."""
    words = "" if finding.kind == "mismatch" else re.sub(r"\S*\d\S*", "", finding.detail.partition("\n")[0])
    return finding.kind, finding.stage, words


def _span(context, option, text):
    found = text and re.fullmatch(r"(\d+):(\d+)", text)
    if text is not None and not (found and int(found[1]) < int(found[2])):
        raise click.BadParameter("write the first seed and the one after the last, as in 0:100")
    return found and range(int(found[1]), int(found[2]))


@click.command(context_settings={"show_default": True})
@click.option("--device", default="cpu", help=f"{DEVICES}.")
@click.option("--count", default=1000, type=click.IntRange(1), help="How many kernels to run.")
@click.option("--seed", default=0, type=click.IntRange(0), help="That of the first kernel; they count up.")
@click.option(
    "--seeds", callback=_span, metavar="A:B", help="From A up to B, in place of --seed and --count."
)
@click.option("--jobs", default=1, type=click.IntRange(1), help="How many processes run kernels.")
@click.option("--size", default=DEFAULT_SIZE, type=click.IntRange(1), help="A kernel's statements, roughly.")
@click.option("--subscripts", is_flag=True, help="Make every kernel of guards, counters and overlaps only.")
@click.option(
    "--algorithms", is_flag=True, help="Make Python kernels that specialise, and launch each often."
)
@click.option("--tiles", is_flag=True, help="Make tiled kernels.")
@click.option("--timeout", default=60.0, help="The seconds after which a compile and launch count as hung.")
@click.option("--shrink", "shrinks", default=5, type=click.IntRange(0), help="How many failures to shrink.")
@click.option("--out", default="build/fuzz", type=Path, help="Where each failure goes, as a pytest file.")
def main(device, count, seed, seeds, jobs, size, subscripts, algorithms, tiles, timeout, shrinks, out):
    """Compare random kernels on a device with the interpreter. The exit status is 1 if any disagrees."""
    options = {"size": size, "subscripts": subscripts, "algorithms": algorithms, "tiles": tiles}
    seeds = seeds or range(seed, seed + count)
    timeout *= _INTERPRETER_SLOWDOWN if tiles and device.startswith("interp:") else 1
    campaign = Campaign(device, seeds, options, timeout, out, shrinks)
    started = time.monotonic()
    with ThreadPoolExecutor(jobs) as threads:
        try:
            for job in [threads.submit(campaign.work) for _ in range(min(jobs, len(seeds)))]:
                job.result()
        except ConnectionError as error:
            raise click.ClickException(str(error)) from None
        finally:
            campaign.cancel()
            tally = campaign.tally
            click.echo(
                f"{device}: {tally.total()} kernels ran in {time.monotonic() - started:.0f} s: "
                f"{tally['agreed']} agreed, {tally['mismatch']} mismatched, {tally['refused']} were refused, "
                f"{tally['error']} raised an error, {tally['crash']} crashed, {tally['hang']} hung"
                + f", {tally['too large']} were too large for the device" * tiles
                + f", {tally['flushed']} differed after arithmetic on subnormals" * (device == "vulkan")
            )
    sys.exit(sum(tally[kind] for kind in ("agreed", *ALLOWED)) < len(seeds))


if __name__ == "__main__":
    main()
