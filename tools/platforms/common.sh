# What the scripts of this folder share. Each sets up another Python under build/, and runs pytest with it.
# Sourced with the name of its folder there.
set -euo pipefail
cd "$(dirname "${BASH_SOURCE[0]}")/../.."
bin=${VENV:-.venv}/bin
home=$PWD/build/platforms/$1
mkdir -p "$home"

# debian_packages PACKAGE...
debian_packages() {
    if ! dpkg --status "$@" >/dev/null 2>&1; then
        local as_root=$([ "$(id -u)" = 0 ] || echo sudo)
        $as_root apt-get update -qq
        $as_root env DEBIAN_FRONTEND=noninteractive apt-get install -y -qq --no-install-recommends "$@" >/dev/null
    fi
}

# conda_python FOLDER VERSION [OPTION...]
conda_python() {
    [ -e "$1/.complete" ] && return
    rm -rf "$1"
    micromamba create --yes --quiet --override-channels --channel conda-forge --prefix "$1" "python=$2" "${@:3}"
    touch "$1/.complete"
}

# dependencies FOLDER VERSION [OPTION...]: flowdet's own and the tests', from wheels only.
dependencies() {
    "$bin/python" -m uv pip install --quiet --only-binary :all: --python "$bin/python" --target "$1" --python-version "$2" \
        "${@:3}" --requirement pyproject.toml --requirement tools/platforms/requirements.txt
}

# reference_runs MODEL...: what test_same_boxes.py compares with, by this machine's own Python.
reference_runs() {
    rm -rf "$home/reference"
    for model in "$@"; do
        "$bin/flowdet" run dod "model=$model" size=320 --frames 2 --executor inline --quiet \
            --out "$home/reference/$model"
    done
    export FLOWDET_REFERENCE_RUNS=${home#"$PWD/"}/reference
}
