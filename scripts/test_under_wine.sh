#!/bin/bash
# Runs Windows' Python on this checkout, under Wine. The arguments are Python's:
#
#     scripts/test_under_wine.sh                          the conformance suite on the CPU
#     scripts/test_under_wine.sh -m pytest tests/runtime/test_pool.py
#
# It needs x86-64 Linux with wine (64-bit), micromamba and uv. The first run installs into build/wine, or into
# WINE_FOLDER if that is set.
set -euo pipefail
root=$(realpath "$(dirname "$0")/..")
folder=$(realpath -m "${WINE_FOLDER:-$root/build/wine}")
packages=$folder/python/Lib/site-packages

export WINEPREFIX=$folder/prefix WINEDEBUG=-all
# Wine's C library lacks functions that NumPy needs, and its WMI one that Python's `platform` needs. Its Vulkan
# needs a display, and the last two would offer to install themselves.
export WINEDLLOVERRIDES="ucrtbase=n,b;wbemprox=;vulkan-1=;mscoree=;mshtml="
export WINEPATH="Z:$folder/python/Library/bin" PYTHONPATH="Z:$root/src"

if ! cmp -s "$root/pyproject.toml" "$folder/installed"; then
    [ -d "$folder/python" ] || micromamba create -qy -p "$folder/python" --platform win-64 -c conda-forge python=3.12
    uv pip install -q --target "$packages" --python-platform x86_64-pc-windows-msvc --python-version 3.12 \
        --only-binary :all: -r "$root/pyproject.toml" --extra test
    wine wineboot --init > /dev/null 2>&1
    wine winecfg -v win10
    cp "$root/pyproject.toml" "$folder/installed"
fi

[ $# -gt 0 ] || set -- -m cubec selftest --device cpu
# Under Wine, Python starts only if its standard streams are pipes.
: | { wine "$folder/python/python.exe" "$@" 2>&1 >&3 | cat >&2; } 3>&1 | cat
