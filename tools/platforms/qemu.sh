#!/usr/bin/env bash
# Runs tests with 64-bit Arm's Python 3.10, a Jetson's, under qemu on Debian. Arguments go to pytest, in place of
# the usual tests.
source "$(dirname "$0")/common.sh" arm

debian_packages qemu-user-static libc6-arm64-cross libstdc++6-arm64-cross
conda_python "$home/python" 3.10 --platform linux-aarch64
dependencies "$home/python/lib/python3.10/site-packages" 3.10 --python-platform aarch64-manylinux_2_35 --extra parquet
reference_runs dod-n dod-n-int8

# onnxruntime crashes if /proc/cpuinfo describes another kind of CPU.
mkdir -p "$home/root/proc"
cp -au /usr/aarch64-linux-gnu/lib "$home/root"
for number in $(seq 0 $(($(nproc --all) - 1))); do
    printf 'processor\t: %s\nFeatures\t: fp asimd aes pmull sha1 sha2 crc32 cpuid\n' "$number"
    printf 'CPU implementer\t: 0x41\nCPU architecture: 8\nCPU variant\t: 0x0\nCPU part\t: 0xd03\nCPU revision\t: 4\n\n'
done >"$home/root/proc/cpuinfo"

# Python takes this script for itself, so the processes that it starts are emulated too.
python=$home/python/bin/emulated-python
cat >"$python" <<SCRIPT
#!/bin/sh
exec qemu-aarch64-static -cpu cortex-a53 -L "$home/root" -0 "$python" "$home/python/bin/python3.10" "\$@"
SCRIPT
chmod +x "$python"

# The system is Linux, so these are the tests of what is compiled for the CPU, and of workers with threads.
[ $# -gt 0 ] || set -- tools/platforms tests/detection/test_parquet.py \
    tests/site/test_clips.py::test_events_that_overlap_share_a_file_and_each_has_the_clip_of_a_lone_one \
    tests/engine/executors/test_concurrency.py::test_one_replica_has_many_frames_in_hand_and_results_keep_their_order
unset PYTHONDONTWRITEBYTECODE  # or each emulated process compiles every library anew
PYTHONPATH=$PWD "$python" -m pytest -p no:cacheprovider --timeout 1800 "$@"
