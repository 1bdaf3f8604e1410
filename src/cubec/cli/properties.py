"""`cubec properties`"""

import click

import cubec
from cubec.cli import params
from cubec.cli.outputs import STDOUT, check_outputs, write_outputs
from cubec.cli.sources import chosen_device
from cubec.target.registry import by_arch


@click.command("properties", epilog=f"ARCH is one of {', '.join(by_arch())}.")
@click.argument("arch", type=params.Choice(by_arch), metavar="[ARCH]", required=False)
@click.option("--device", type=params.DeviceName(), help="A device to ask, in place of ARCH.")
@click.option("-o", "--output", metavar="FILE", default=STDOUT, help="Write the profile here.")
def command(arch: str | None, device: str | None, output: str) -> None:
    """Print a device profile as JSON, to edit for --properties."""
    if (arch is None) == (device is None):
        raise click.UsageError(f"give either --device or ARCH, which is one of {', '.join(by_arch())}")
    check_outputs([output], [])
    profile = cubec.client(device).properties if device else chosen_device(None, arch)
    write_outputs({output: profile.to_json().rstrip("\n") + "\n"})
