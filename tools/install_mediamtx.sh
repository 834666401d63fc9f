#!/bin/sh
# Installs the RTSP server that the camera tests use into DIR/bin, from conda-forge.
# The version is fixed because the tests' configuration turns off each of its other servers by name.
set -eu
prefix=${1:?usage: tools/install_mediamtx.sh DIR}
[ -x "$prefix/bin/mediamtx" ] || micromamba create --yes --quiet --prefix "$prefix" --channel conda-forge mediamtx=1.17.1
