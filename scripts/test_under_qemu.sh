#!/bin/bash
# Runs AArch64 Linux's Python on this checkout, under QEMU. The arguments are Python's:
#
#     scripts/test_under_qemu.sh                          the conformance suite on the CPU
#     scripts/test_under_qemu.sh -m cubec devices
#
# It needs Debian 12 with qemu-user-static and uv, and installs nothing in the system. The first run unpacks into
# build/qemu, or into QEMU_FOLDER if that is set. QEMU_CPU chooses the processor.
set -euo pipefail
root=$(realpath "$(dirname "$0")/..")
folder=$(realpath -m "${QEMU_FOLDER:-$root/build/qemu}")
packages=$folder/system/usr/lib/python3/dist-packages

if ! cmp -s "$root/pyproject.toml" "$folder/installed"; then
    mkdir -p "$folder"/apt/{lists,archives}/partial
    touch "$folder/apt/status"
    apt=(apt-get -qq -o APT::Architecture=arm64 -o APT::Architectures=arm64 -o APT::Sandbox::User="$(id -un)"
        -o Dir::State="$folder/apt" -o Dir::State::status="$folder/apt/status" -o Dir::Cache="$folder/apt")
    "${apt[@]}" update
    "${apt[@]}" install --download-only --no-install-recommends python3.11 libstdc++6 zlib1g libzstd1
    for package in "$folder"/apt/archives/*.deb; do
        dpkg-deb -x "$package" "$folder/system"
    done
    uv pip install -q --target "$packages" --python-platform aarch64-manylinux_2_28 --python-version 3.11 \
        --only-binary :all: -r "$root/pyproject.toml" pytest hypothesis
    cp "$root/pyproject.toml" "$folder/installed"
fi

# The kernel cannot start an AArch64 program, so Python's children start through this too.
cat > "$folder/python.$$" <<END
#!/bin/sh
exec qemu-aarch64-static -L "$folder/system" -0 "$folder/python" "$folder/system/usr/bin/python3.11" "\$@"
END
chmod +x "$folder/python.$$"
mv "$folder/python.$$" "$folder/python"

[ $# -gt 0 ] || set -- -m cubec selftest --device cpu
export QEMU_CPU=${QEMU_CPU:-neoverse-n1} PYTHONHOME=$folder/system/usr PYTHONPATH=$root/src:$packages
unset VK_DRIVER_FILES VK_LAYER_PATH # They name libraries of the host's architecture.
exec "$folder/python" "$@"
