"""Judge plain `fix` on seeded cases. The status is 1 if a repair is wrong, or a verdict differs."""

import argparse
import re
import sys
from collections import Counter
from pathlib import Path

import onnx

import onnxlint
from tests.differential import cases, judge, metamorphic
from tests.differential.transforms import TRANSFORMS

_TRANSFORMS = {transform.__name__: transform for transform in TRANSFORMS}


def main():
    parser = argparse.ArgumentParser(prog="python -m tests.differential", description=__doc__)
    parser.add_argument("--cases", type=int, default=100, metavar="N", help="how many seeds to run")
    parser.add_argument("--start", type=int, default=0, metavar="S", help="the first seed")
    parser.add_argument("--save", type=Path, metavar="DIR", help="write the models of each case that is listed")
    parser.add_argument("--show", type=int, metavar="SEED", help="print one case before and after its repair")
    parser.add_argument("--transform", choices=_TRANSFORMS, help="with --show, apply this first")
    parser.add_argument("--metamorphic", action="store_true", help="compare each case's verdict with its transforms'")
    options = parser.parse_args()
    if options.show is not None:
        return _show(cases.case(options.show), options.transform)
    run = _compare if options.metamorphic else _survey
    return run(range(options.start, options.start + options.cases), options.save)


def _survey(seeds, folder):
    survey = judge.survey(seeds)
    for line in survey.lines(*judge.FIGURES):
        print(line)
    for figure, meaning in judge.FIGURES.items():
        share = f" ({survey.repaired_share:.1%})" if figure == "repaired" else ""
        print(f"{survey.counts[figure]:6} {meaning}{share}")
    for seed in {seed for _, seed, _ in survey.remarks} if folder else ():
        case = cases.case(seed)
        _save(folder, seed, source=case.source, broken=case.broken)
        if ("exceptions", seed) not in [remark[:2] for remark in survey.remarks]:
            _save(folder, seed, repaired=onnxlint.fix(case.broken).model)
    return int(bool(survey.counts["wrong"] or survey.counts["exceptions"]))


def _compare(seeds, folder):
    found = metamorphic.differences(seeds)
    for seed, name, line in found:
        print(line)
        if folder:
            case = cases.case(seed)
            _save(folder, seed, broken=case.broken, **{name: metamorphic.transformed(case, _TRANSFORMS[name])})
    counts = Counter(difference.transform for difference in found)
    for name in _TRANSFORMS:
        print(f"{counts[name]:6} of {len(seeds)} verdicts differ after {name}")
    return int(bool(found))


def _save(folder, seed, **models):
    folder.mkdir(parents=True, exist_ok=True)
    for name, model in models.items():
        onnx.save(model, folder / f"{seed}-{name}.onnx")


def _show(case, transform):
    broken = metamorphic.transformed(case, _TRANSFORMS[transform]) if transform else case.broken
    print(case, _text(broken), sep="\n\n", flush=True)
    result = onnxlint.fix(broken)
    print(result, _text(result.model) if result.changed else "Unchanged.", sep="\n\n")
    return 0


def _text(model):
    """Without node names, which repeat their outputs, and with long tensors cut short."""
    text = re.sub(r'\["?\w+@\w+"?\] ', "", onnx.printer.to_text(model))
    return re.sub(r"\{((?:[-+.\w]+,){4})[-+.\w,]+\}", r"{\1...}", text)


if __name__ == "__main__":
    sys.exit(main())
