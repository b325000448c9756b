"""Convert generated networks, and judge them in true float16 on larger inputs: `python -m benchmarks.realistic`."""

import argparse
import os
import sys
from collections import Counter
from itertools import count, islice

os.environ["ORT_DISABLE_TELEMETRY"] = "1"

from tests.conversion.realistic.cases import FAMILIES, case, family_of
from tests.conversion.realistic.judge import judge

MOST_PERCENT = {"wrong": 1, "refused": 3}
_OUTCOMES = ("right", "wrong", "refused")


def _arguments() -> argparse.Namespace:
    parser = argparse.ArgumentParser(prog="python -m benchmarks.realistic", description=__doc__)
    parser.add_argument("--cases", type=int, default=300, help="how many to convert (default: 300)")
    parser.add_argument("--start", type=int, default=0, help="the first seed; with --cases 1, it repeats one case")
    parser.add_argument("--family", choices=FAMILIES, help="take only the seeds of this family")
    arguments = parser.parse_args()
    if arguments.cases < 1 or arguments.start < 0:
        parser.error("--cases must be at least 1, and --start at least 0")
    return arguments


def _row(name: str, tally: Counter[str]) -> str:
    share = f"{tally['converted'] / tally['heavy']:.0%}" if tally["heavy"] else ""
    return f"| {name} | {' | '.join(str(tally[outcome]) for outcome in _OUTCOMES)} | {share} |"


def main() -> int:
    arguments = _arguments()
    seeds = (seed for seed in count(arguments.start) if arguments.family in (None, family_of(seed)))
    tallies = {family: Counter[str]() for family in FAMILIES}
    for made in map(case, islice(seeds, arguments.cases)):
        verdict = judge(made)
        tallies[made.family].update([verdict.outcome])
        tallies[made.family].update(heavy=verdict.heavy_ops, converted=verdict.heavy_ops_converted)
        if verdict.outcome != "right":
            how = ("a sample" if made.sample else "no sample") + (", convert_io" if made.convert_io else "")
            print(f"{made.family} {made.seed} ({how}): {verdict.outcome}: {verdict.detail}", flush=True)
    total = sum(tallies.values(), Counter[str]())
    print("\n| Family | Right | Wrong | Refused | Heavy ops in float16 |\n|---|---|---|---|---|")
    print(*(_row(name, tally) for name, tally in (tallies | {"all": total}).items() if tally), sep="\n")
    return int(any(100 * total[outcome] > most * arguments.cases for outcome, most in MOST_PERCENT.items()))


if __name__ == "__main__":
    sys.exit(main())
