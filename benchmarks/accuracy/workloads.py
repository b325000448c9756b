"""The models of these benchmarks, and where their files lie."""

from dataclasses import dataclass
from pathlib import Path

FOLDER = Path(__file__).parents[1] / "workloads" / "fp16"


@dataclass(frozen=True)
class Workload:
    name: str

    @property
    def converted(self) -> Path:
        """The model after ONNX Runtime's fp16 converter."""
        return FOLDER / f"{self.name}.onnx"

    @property
    def source(self) -> Path:
        """The float32 model, whose outputs count as right."""
        return FOLDER / f"{self.name}.source.onnx"

    @property
    def sample(self) -> Path:
        """The one input that a repair may see."""
        return FOLDER / f"{self.name}.inputs.npz"

    @property
    def unseen(self) -> Path:
        """The inputs on which a repair is judged."""
        return FOLDER / f"{self.name}.other.npz"


MAGIKA = Workload("magika")
T5_SMALL = Workload("t5-small-encoder")
FLAN_T5_SMALL = Workload("flan-t5-small")
DISTILGPT2 = Workload("distilgpt2")
MINILM = Workload("minilm")
DISTILBERT = Workload("distilbert")
E5 = Workload("e5-small")
MINILM_L12 = Workload("minilm-l12")
RERANKER = Workload("minilm-reranker")
RESNET = Workload("resnet-50")
DINOV2 = Workload("dinov2-small")
FLAN_T5_BASE = Workload("flan-t5-base-encoder")
KOKORO = Workload("kokoro")

BROKEN = (MAGIKA, T5_SMALL, FLAN_T5_SMALL, DISTILGPT2, DISTILBERT, E5, MINILM_L12)
SOUND = (MINILM, RERANKER, RESNET, DINOV2)
# Only their norms overflow. flan-t5's residual stream does too, which nothing but a run can show.
MENDABLE_WITHOUT_DATA = (MAGIKA, T5_SMALL, DISTILGPT2, DISTILBERT, E5, MINILM_L12)


def chosen(names: list[str], among: tuple[Workload, ...]) -> list[Workload]:
    """Those that a command line names, or else all."""
    if unknown := set(names) - {workload.name for workload in among}:
        raise SystemExit(f"no such model: {', '.join(sorted(unknown))}")
    picked = [workload for workload in among if workload.name in names or not names]
    if missing := [workload.name for workload in picked if not workload.converted.exists()]:
        raise SystemExit(f"first run: python -m benchmarks.accuracy.export {' '.join(missing)}")
    return picked
