"""Fuzz all that onnxlint does to a file with atheris, on Linux: `python -m fuzz FOLDER -max_total_time=600`.

FOLDER keeps the corpus and the failing inputs. Flags go to libFuzzer, except `--keep-going`, which saves one
input for each place that raises, and carries on.
"""

import importlib
import os
import pkgutil
import resource
import sys
import traceback
import zlib
from collections import Counter
from contextlib import suppress
from pathlib import Path
from random import Random

import atheris
import onnx
from google.protobuf.message import DecodeError

with atheris.instrument_imports(
    include=["onnxlint"],
    # atheris never frees the result of a comparison that it traces, and in these modules that is a large array.
    exclude=["onnxlint.runtime.inputs", "onnxlint.evaluate"],
    enable_loader_override=False,
):
    import onnxlint

    # What is imported on first use would escape the instrumentation.
    for module in pkgutil.walk_packages(onnxlint.__path__, "onnxlint."):
        if not module.name.startswith(("onnxlint.__main__", "onnxlint.cli", "onnxlint.runtime.worker")):
            importlib.import_module(module.name)

from fuzz.mutate import mutate
from fuzz.review import review
from fuzz.seeds import seeds
from fuzz.target import exercise

ADDRESS_SPACE = 4 << 30
# A hang is anything slower than the longest that the verification of a fix waits for ONNX Runtime.
# The memory is for the largest inputs that are generated for a run, or the largest outputs that it may return.
LIMITS = ("-rss_limit_mb=2048", "-timeout=90", "-max_len=65536", "-len_control=0", "-print_final_stats=1")
SEEDS = list(seeds())
DONORS = [onnx.ModelProto.FromString(seed) for seed in SEEDS if seed.startswith(b"\x08")]


def mutator(data: bytes, max_size: int, seed: int) -> bytes:
    random = Random(seed)
    if random.random() < 0.2:
        return bytes(atheris.Mutate(data, max_size))
    model = onnx.ModelProto()
    # Broken graphs crowd the corpus, and are never repaired, so some rounds start afresh.
    with suppress(DecodeError):
        model = onnx.ModelProto.FromString(data if random.random() < 0.7 else b"")
    if is_fresh := not model.graph.node:
        model.CopyFrom(random.choice(DONORS))
    for _ in range(random.randint(1, 8 if is_fresh else 3)):
        with suppress(DecodeError):  # nested too deep to copy
            mutate(model, DONORS, random, gently=is_fresh and random.random() < 0.9)
    return bytes(model.SerializeToString()[:max_size])


def main(folder: Path, flags: list[str]) -> None:
    os.sched_setaffinity(0, {max(os.sched_getaffinity(0))})
    resource.setrlimit(resource.RLIMIT_AS, (ADDRESS_SPACE, resource.getrlimit(resource.RLIMIT_AS)[1]))
    corpus, scratch = folder / "corpus", folder / "scratch"
    corpus.mkdir(parents=True, exist_ok=True)
    scratch.mkdir(exist_ok=True)
    for number, seed in enumerate(SEEDS):
        (corpus / f"seed-{number}").write_bytes(seed)
    outcomes: Counter[str] = Counter()

    def test_one(data: bytes) -> None:
        try:
            is_reviewed = zlib.crc32(data) % 4 == 0
            outcomes[review(data, scratch, SEEDS) if is_reviewed else exercise(data, scratch)] += 1
        except Exception as error:
            if "--keep-going" not in flags:
                raise
            outcomes["raised"] += 1
            _save_failure(folder, data, error)
        if outcomes.total() % 1000 == 0:
            print("outcomes:", dict(outcomes), file=sys.stderr)

    passed_on = [flag for flag in flags if flag != "--keep-going"]
    arguments = [sys.argv[0], str(corpus), f"-artifact_prefix={folder}/", *LIMITS, *passed_on]
    atheris.Setup(arguments, test_one, custom_mutator=mutator)
    atheris.Fuzz()


def _save_failure(folder: Path, data: bytes, error: Exception) -> None:
    place = traceback.extract_tb(error.__traceback__)[-1]
    path = folder / f"raised-{type(error).__name__}-{Path(place.filename).stem}-{place.lineno}"
    if not path.exists() or len(data) < path.stat().st_size:
        path.write_bytes(data)
        path.with_suffix(".txt").write_text("".join(traceback.format_exception(error)), errors="backslashreplace")


if __name__ == "__main__":
    if len(sys.argv) < 2:
        sys.exit(__doc__)
    main(Path(sys.argv[1]), sys.argv[2:])
