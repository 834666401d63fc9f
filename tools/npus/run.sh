#!/usr/bin/env bash
# Runs flowdet through Qualcomm's and Rockchip's own simulators, on Linux for x86-64. Arguments go to pytest.
source "$(dirname "$0")/../platforms/common.sh" npus

install() {
    "$bin/python" -m uv pip install --quiet "$@"
}

# The plug-ins go beside flowdet's environment, and not into it.
install --python "$bin/python" --target "$home/plug-ins" --no-deps onnxruntime-qnn==2.7.0 onnxruntime-ep-openvino==1.8.1

# pip would bring the toolkit a PyTorch with 5 GB of CUDA.
conda_python "$home/rknn" 3.11 pytorch-cpu=2.4.1 numpy=1.26.4
install --python "$home/rknn/bin/python" numpy==1.26.4 onnx==1.17.0 protobuf==4.25.4 'setuptools<81' \
    fast-histogram onnxruntime opencv-python-headless psutil ruamel.yaml scipy tqdm
install --python "$home/rknn/bin/python" --no-deps rknn-toolkit2==2.5.0

[ $# -gt 0 ] || set -- tools/npus
export FLOWDET_TEST_RKNN_PYTHON=$home/rknn/bin/python PYTHONPATH=$PWD:$home/plug-ins
# In a network of its own, since the vendors' libraries cannot be read for what they send.
unshare --net --map-root-user bash -c 'ip link set lo up && exec "$@"' - \
    "$bin/python" -m pytest -p no:cacheprovider --timeout 1800 "$@"
