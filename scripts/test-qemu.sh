#!/bin/sh
# Run tests on 64-bit ARM Linux under qemu, from Debian on x86-64. Arguments go to pytest.
set -eu
cd "$(dirname "$0")/.."
. scripts/platform-environment.sh
[ $# -gt 0 ] || set -- tests/native

prefix=$CACHE_DIRECTORY/linux-aarch64
scripts/install-debian-packages.sh qemu-user libc6-arm64-cross libstdc++6-arm64-cross
create_environment "$prefix" linux-aarch64
install_dependencies "$prefix/lib/python$PYTHON_VERSION/site-packages" aarch64-manylinux_2_28

# SIGKILL, because a sampling run handles SIGTERM itself.
PYTHONPATH=$PWD/src timeout --foreground -s KILL "$TIMEOUT_SECONDS" \
    qemu-aarch64 -cpu neoverse-n1 -L /usr/aarch64-linux-gnu \
    "$prefix/bin/python$PYTHON_VERSION" -m pytest -q -ra -p no:cacheprovider "$@"
