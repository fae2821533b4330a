#!/bin/bash
# Run tests on Windows Python under Wine, from Debian on x86-64. Arguments go to pytest.
set -euo pipefail
cd "$(dirname "$0")/.."
. scripts/platform-environment.sh
[ $# -gt 0 ] ||
    set -- tests/native tests/conformance tests/files tests/posterior/test_storage.py tests/cli

prefix=$CACHE_DIRECTORY/win-64
scripts/install-debian-packages.sh wine wine64 binutils
create_environment "$prefix" win-64
install_dependencies "$prefix/Lib/site-packages" x86_64-pc-windows-msvc

export WINEPREFIX=$CACHE_DIRECTORY/wine WINEDEBUG=-all LC_ALL=C.UTF-8
export WINEDLLOVERRIDES='ucrtbase=n,b;winedbg.exe=d;mscoree=d;mshtml=d'
if [ ! -e "$WINEPREFIX/.configured" ]; then
    wine winecfg -v win10
    touch "$WINEPREFIX/.configured"
fi

rm -f "$prefix/DLLs/_wmi.pyd" # crashes Wine 8

# Polars imports ProcessPrng, which Wine 8 lacks. This DLL forwards it to RtlGenRandom.
[ -e "$prefix/bcryptprimitives.dll" ] || (
    cd "$prefix"
    printf 'LIBRARY bcryptprimitives.dll\nEXPORTS\nProcessPrng = advapi32.SystemFunction036\n' \
        >forward.def
    as -o empty.o </dev/null
    objcopy -O pe-x86-64 empty.o empty.obj
    ld -m i386pep --shared -e 0 -o bcryptprimitives.dll empty.obj forward.def
    rm forward.def empty.o empty.obj
)

# Wine maps / to Z:. Python needs pipes for its standard streams there.
# SIGKILL, because a sampling run handles SIGTERM itself.
WINEPATH="Z:${prefix//\//\\}\\Library\\bin" PYTHONPATH="Z:${PWD//\//\\}\\src" \
    timeout --foreground -s KILL "$TIMEOUT_SECONDS" \
    wine "$prefix/python.exe" -m pytest -q -ra -p no:cacheprovider "$@" </dev/null 2>&1 | cat
