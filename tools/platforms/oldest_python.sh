#!/usr/bin/env bash
# Runs `dod` and a part of the suite on Python 3.10, with the lowest version of each dependency that
# pyproject.toml allows.
# Arguments go to pytest, in place of the usual tests.
source "$(dirname "$0")/common.sh" oldest

conda_python "$home/python" 3.10
dependencies "$home/python/lib/python3.10/site-packages" 3.10 --resolution lowest-direct
reference_runs dod-n

if [ $# -eq 0 ]; then
    # On the portable path each worker is a new interpreter, which is slow, so two of its tests stand for all.
    set -- tools/platforms tests/media tests/graph tests/engine/executors \
        tests/detection/test_reader{,_rig,_video}.py \
        -k "not (test_executors and portable) or is_the_same_memory or shapes_may_change"
fi
PYTHONPATH=$PWD "$home/python/bin/python" -m pytest -p no:cacheprovider "$@"
