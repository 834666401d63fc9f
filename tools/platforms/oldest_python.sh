#!/usr/bin/env bash
# Runs `dod` on Python 3.10, with the lowest version of each dependency that pyproject.toml allows.
# Arguments go to pytest, in place of the usual tests.
source "$(dirname "$0")/common.sh" oldest

conda_python "$home/python" 3.10
dependencies "$home/python/lib/python3.10/site-packages" 3.10 --resolution lowest-direct
reference_runs dod-n

[ $# -gt 0 ] || set -- tools/platforms
PYTHONPATH=$PWD "$home/python/bin/python" -m pytest -p no:cacheprovider "$@"
