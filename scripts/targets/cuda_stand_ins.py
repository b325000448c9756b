"""Build libraries that let ONNX Runtime's CUDA provider load without a GPU: `cuda_stand_ins.py PROVIDERS FOLDER`.

Every function reports success and does nothing, bar a few that hand out a device and memory. Sessions then load with
the provider's own placement. Nothing can be computed.
"""

import re
import shutil
import subprocess
import sys
from pathlib import Path

_ALLOCATE = "(void **to, size_t size) { *to = malloc(size ? size : 1); return 0; }"
_FREE = "(void *memory) { free(memory); return 0; }"
_VERSION = "(int *version) { *version = 13000; return 0; }"
_BODIES = {
    "cudaGetDeviceCount": "(int *count) { *count = 1; return 0; }",
    "cudaGetDevice": "(int *device) { *device = 0; return 0; }",
    # Eights in every field make it compute capability 8.8, without the need for CUDA's headers.
    "cudaGetDeviceProperties": "(int *fields) { for (int i = 0; i < 180; i++) fields[i] = 8; return 0; }",
    "cudaDeviceGetAttribute": "(int *value) { *value = 8; return 0; }",
    "cudaMemGetInfo": "(size_t *unused, size_t *total) { *unused = *total = (size_t)1 << 33; return 0; }",
    "cudnnGetVersion": "() { return 92400; }",
    "cudnnCreate": "(void **handle) { *handle = malloc(1); return 0; }",
    **dict.fromkeys(("cudaMalloc", "cudaMallocHost", "cudaHostAlloc"), _ALLOCATE),
    **dict.fromkeys(("cudaFree", "cudaFreeHost"), _FREE),
    **dict.fromkeys(("cudaRuntimeGetVersion", "cudaDriverGetVersion"), _VERSION),
}
_CUDNN = "libcudnn.so.9"
_VENDOR_SYMBOL = re.compile(r"(__)?cu|create(Infer|NvOnnx)|get(InferLib|PluginRegistry)")


def _output(*command: str | Path) -> str:
    return subprocess.run(command, check=True, stdout=subprocess.PIPE, text=True).stdout


def needs(providers: list[Path]) -> dict[str, set[str]]:
    """The symbols that each of NVIDIA's libraries must export."""
    libraries: dict[str, set[str]] = {_CUDNN: set()}
    for provider in providers:
        for library in re.findall(r"NEEDED.*\[(lib(?:cu|nv).*)\]", _output("readelf", "-d", provider)):
            libraries.setdefault(library, set())
        for symbol, library in re.findall(r" U (\w+)@?(\S*)", _output("nm", "-D", "-u", provider)):
            if _VENDOR_SYMBOL.match(symbol):
                unversioned = "libcuda.so.1" if symbol.startswith("cu") else "libnvinfer.so.10"
                libraries.setdefault(library or unversioned, set()).add(symbol)
        # cuDNN is opened at run time, so its functions show only as strings.
        libraries[_CUDNN].update(
            name.decode() for name in re.findall(rb"\0(cudnn[A-Z]\w+)(?=\0)", provider.read_bytes())
        )
    return libraries


def build(library: Path, symbols: set[str]) -> None:
    source, versions = library.with_suffix(".c"), library.with_suffix(".map")
    functions = (f"long {symbol}{_BODIES.get(symbol, '() { return 0; }')}\n" for symbol in sorted(symbols))
    source.write_text("#include <stdlib.h>\n" + "".join(functions))
    versions.write_text(f"{library.name} {{ global: *; }};\n")
    linking = f"-Wl,-soname,{library.name},--version-script,{versions}"
    _output("gcc", "-shared", "-fPIC", linking, "-o", library, source)


if __name__ == "__main__":
    providers, folder = map(Path, sys.argv[1:])
    folder.mkdir(exist_ok=True)
    found = [providers / f"libonnxruntime_providers_{name}.so" for name in ("cuda", "tensorrt")]
    for name, symbols in needs(found).items():
        build(folder / name, symbols)
    shutil.copy(folder / _CUDNN, folder / "libcudnn.so")
