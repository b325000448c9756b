"""Ten times the work should take at most twelve times as long."""

from typing import NamedTuple

from benchmarks.timing import ONNXLINT, Method, alternate, build, print_head, print_row

MOST_GROWTH = 12


class Workload(NamedTuple):
    call: str  # builds it for a size `n`
    size: int  # the smaller one
    flags: tuple[str, ...] = ()
    is_fixed: bool = True


WORKLOADS = {
    "nodes, with 3 faults": Workload("many_nodes(n, 3)", 10_000),
    "nodes, a tenth of them faults": Workload("many_nodes(n, n // 10)", 10_000),
    "faulty If nodes": Workload("many_subgraphs(n)", 500),
    "calls of a faulty function": Workload("many_calls(n)", 1000),
    "consumers of a faulty constant": Workload("many_consumers(n)", 2000),
    # Each fault reaches the residual stream, so its fix is only safe by the ranges of all that follows.
    "float16 nodes with faults, which need ranges": Workload("exported(n, n // 100, np.float16)", 5000, is_fixed=False),
    "float16 nodes, `--measure`": Workload("exported(n, 0, np.float16)", 1000, ("--measure",), is_fixed=False),
    "layers in a chain that each overflow, `--measure`": Workload(
        "overflowing_chain(n)", 200, ("--measure",), is_fixed=False
    ),
    "float64 nodes, `--target ort-webgpu`": Workload(
        "exported(n, 0, np.float64)", 1000, ("--target=ort-webgpu", "--unsafe-fixes", "--exit-zero")
    ),
}


def scaling(method: Method) -> bool:
    print_head("Growth", "Workload", "Check", "Fix")
    holds = True
    for name, (call, size, flags, is_fixed) in WORKLOADS.items():
        stem = "".join(letter for letter in call if letter.isalnum())
        paths = {n: build(f"cached('{stem}-{n}.onnx', lambda n={n}: {call})") for n in (size, 10 * size)}
        modes = [["--exit-zero"], ["--fix-to", paths[size].with_name("result.onnx")]]
        cells = []
        for mode in modes if is_fixed else modes[:1]:
            commands = {str(n): [*ONNXLINT, *flags, *mode, path] for n, path in paths.items()}
            small, large = (timing.seconds for timing in alternate(commands, method).values())
            missed = large > MOST_GROWTH * small
            cells.append(f"{small:.2f} to {large:.2f} s ({large / small:.1f}x{', MISSED' if missed else ''})")
            holds &= not missed
        print_row(f"{size:,} to {10 * size:,} {name}", *cells, *([] if is_fixed else [""]))
    return holds
