#!/bin/sh
# Installs the old interpreter that the tests of `npu.python` use into DIR, from conda-forge.
# Python 3.8 is the only one that Icraft's wheels are built for.
set -eu
prefix=${1:?usage: tools/install_python38.sh DIR}
[ -d "$prefix/lib/python3.8/site-packages/onnxruntime" ] ||
    micromamba create --yes --quiet --prefix "$prefix" --channel conda-forge python=3.8 numpy=1.24 onnxruntime=1.18
