#!/usr/bin/env bash
# Install the runtimes that the tables describe into FOLDER, with a launcher named after each target.
# Needs Linux, python3, gcc, binutils, npm and micromamba. Usage: bash scripts/targets/setup.sh FOLDER
set -euo pipefail
here=$(cd "$(dirname "$0")" && pwd)
mkdir -p "$1" && cd "$1"
folder=$PWD

launcher() {
  printf '#!/usr/bin/env bash\n%s\n' "$2" >"$1"
  chmod +x "$1"
}

python3 -m venv webgpu
webgpu/bin/pip install --quiet onnxruntime==1.32.0 onnxruntime-ep-webgpu==0.4.0
[ -d vulkan ] || micromamba create --quiet --yes --prefix "$folder/vulkan" -c conda-forge mesa-lavapipe libvulkan-loader
launcher ort-webgpu "export ORT_WEBGPU_EP_ALLOW_SOFTWARE_ADAPTER=1 LD_LIBRARY_PATH='$folder/vulkan/lib'
export VK_DRIVER_FILES='$(echo "$folder"/vulkan/share/vulkan/icd.d/lvp_icd*.json)'
exec '$folder/webgpu/bin/python' -P '$here/probe.py' WebGpuExecutionProvider"

python3 -m venv cuda
cuda/bin/pip install --quiet onnxruntime-gpu==1.32.0
python3 -P "$here/cuda_stand_ins.py" cuda/lib/python*/site-packages/onnxruntime/capi stand-ins
launcher ort-cuda "export LD_LIBRARY_PATH='$folder/stand-ins'
exec '$folder/cuda/bin/python' -P '$here/probe.py' CUDAExecutionProvider"

npm install --silent --ignore-scripts --prefix web onnxruntime-web@1.31.1
launcher ort-web "export NODE_PATH='$folder/web/node_modules'
exec node '$here/probe.cjs'"
