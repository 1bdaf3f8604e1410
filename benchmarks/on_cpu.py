"""GPU-shaped kernels on the CPU in checked mode, beside the peers: python benchmarks/on_cpu.py --help"""

import statistics
from collections import defaultdict

import click
import peers
import scaling
from harness import print_header, print_row, race, wall_clock
from workloads import WORKLOADS

import cubec


def measure(workload, client, present):
    """Each contestant's seconds, by name."""
    runs = {"cubec": workload.on(client)}
    runs |= {name: run for name, peer in present.items() if (run := peer.prepare(workload))}
    for name, run in runs.items():
        try:
            if name != "copy":  # It does other work, and checks that itself.
                workload.checked(run)
        except AssertionError as error:
            raise click.ClickException(f"{name} is wrong on {workload.title}: {error}") from None
    return dict(zip(runs, race(runs.values(), wall_clock, rounds=5, turn_seconds=0.04), strict=True))


def compare(names, present):
    client = cubec.client("cpu")
    (cpu,) = (device for device in cubec.devices() if device.client_name == "cpu")
    machine = f"{cpu.name} ({cpu.architecture}), {client.properties.hardware.num_cpu_cores} cores"
    print("; ".join([machine, *(peer.VERSION for peer in present.values())]), end="\n\n")
    print_header("Work", "cubec, ms", *(cell for peer in present for cell in (f"{peer}, ms", "Ratio")))
    ratios = defaultdict(list)
    for name in names:
        workload = WORKLOADS[name]()
        times = measure(workload, client, present)
        cells = [workload.title, f"{times['cubec'] * 1e3:.2f}"]
        for peer in present:
            if peer in times:
                ratios[peer].append(times[peer] / times["cubec"])
                cells += [f"{times[peer] * 1e3:.2f}", f"{ratios[peer][-1]:.2f}"]
            else:
                cells += ["", ""]
        print_row(*cells)
    if present and len(names) > 1:
        means = (f"{statistics.geometric_mean(ratios[peer]):.2f}" if ratios[peer] else "" for peer in present)
        print_row("Geometric mean", "", *(cell for mean in means for cell in ("", mean)))


@click.command()
@click.argument("work", nargs=-1, type=click.Choice([*WORKLOADS, "scaling"]))
@click.option("--alone", is_flag=True, help="Time cubec with no peer.")
@click.option(
    "--peer", "chosen", multiple=True, type=click.Choice(list(peers.PEERS)), help="Only these peers."
)
def main(work, alone, chosen):
    """Checks and times the named work, or all of it. A ratio above 1 means that cubec is faster."""
    if names := [name for name in work or WORKLOADS if name != "scaling"]:
        compare(names, {} if alone else peers.load(chosen or peers.PEERS))
    if "scaling" in work or not (work or alone):
        print()
        scaling.main()


if __name__ == "__main__":
    main()
