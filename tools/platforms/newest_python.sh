#!/usr/bin/env bash
# Runs `dod` on the newest Python that onnxruntime has wheels for, with the newest version of each dependency.
# Arguments go to pytest, in place of the usual tests.
source "$(dirname "$0")/common.sh" newest

conda_python "$home/python" 3.14
dependencies "$home/python/lib/python3.14/site-packages" 3.14 --upgrade
reference_runs dod-n

[ $# -gt 0 ] || set -- tools/platforms
PYTHONPATH=$PWD "$home/python/bin/python" -m pytest -p no:cacheprovider "$@"
