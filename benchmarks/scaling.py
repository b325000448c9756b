"""Ten times the work should take at most twelve times as long."""

from benchmarks.timing import ONNXLINT, alternate, build, print_head, print_row

MOST_GROWTH = 12
# The call that builds each for a size `n`, and the smaller size.
WORKLOADS = {
    "nodes, with 3 faults": ("many_nodes(n, 3)", 10_000),
    "nodes, a tenth of them faults": ("many_nodes(n, n // 10)", 10_000),
    "faulty If nodes": ("many_subgraphs(n)", 500),
    "calls of a faulty function": ("many_calls(n)", 1000),
    "consumers of a faulty constant": ("many_consumers(n)", 2000),
}


def scaling(repeats: int) -> bool:
    print_head("Growth", "Workload", "Lint", "Fix")
    holds = True
    for name, (call, size) in WORKLOADS.items():
        stem = "".join(letter for letter in call if letter.isalnum())
        paths = {n: build(f"cached('{stem}-{n}.onnx', lambda n={n}: {call})") for n in (size, 10 * size)}
        cells = []
        for flags, status in (([], 1), (["--fix-to", paths[size].with_name("result.onnx")], 0)):
            commands = {str(n): [*ONNXLINT, *flags, path] for n, path in paths.items()}
            small, large = (timing.seconds for timing in alternate(commands, repeats, (status,)).values())
            missed = large > MOST_GROWTH * small
            cells.append(f"{small:.2f} to {large:.2f} s ({large / small:.1f}x{', MISSED' if missed else ''})")
            holds &= not missed
        print_row(f"{size:,} to {10 * size:,} {name}", *cells)
    return holds
