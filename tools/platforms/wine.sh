#!/usr/bin/env bash
# Runs tests with Windows' Python under Wine, on Debian. Arguments go to pytest, in place of the usual tests.
source "$(dirname "$0")/common.sh" windows

debian_packages wine wine64 gcc-mingw-w64-x86-64-win32 iproute2
conda_python "$home/python" 3.12 --platform win-64
dependencies "$home/python/Lib/site-packages" 3.12 --python-platform x86_64-pc-windows-msvc --extra parquet
[ -e "$home/python/bcryptprimitives.dll" ] ||
    x86_64-w64-mingw32-gcc -shared -o "$home/python/bcryptprimitives.dll" tools/platforms/process_prng.c -ladvapi32
# Wine 8 aborts a program that calls CopyFile2. Without it, shutil copies files by itself.
echo 'import _winapi; del _winapi.CopyFile2' >"$home/python/Lib/site-packages/wine.pth"

[ $# -gt 0 ] || set -- tools/platforms @tests/portable.txt
[[ $* != *tools/platforms* ]] || reference_runs dod-n dod-n-int8
unset PYTHONDONTWRITEBYTECODE  # or each emulated process compiles every library anew
export WINEPREFIX=$home/wine WINEDEBUG=-all WINEPATH="Z:$home/python;Z:$home/python/Library/bin" PYTHONPATH=Z:$PWD
export WINEDLLOVERRIDES="mscoree,mshtml=;ucrtbase=n,b;winedbg.exe=;wbemprox=" LC_ALL=C.UTF-8
# In a network of its own, since Wine looks the machine's name up. Wine's Python cannot write to a terminal
# or a file of Linux's, but it can to a pipe.
unshare --net --map-root-user bash -c '
    ip link set lo up
    [ -e "$WINEPREFIX/.complete" ] || { winecfg -v win10 && touch "$WINEPREFIX/.complete"; }
    wine "$@"
    status=$?
    wineserver --kill
    exit $status
' - "$home/python/python.exe" -m pytest -p no:cacheprovider --timeout 1800 "$@" </dev/null 2>&1 | cat
