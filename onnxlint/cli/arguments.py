"""The command line's flags."""

import argparse
import os
import re
from collections.abc import Callable, Sequence

from onnxlint.analysis.targets.registry import NAMES as TARGETS
from onnxlint.analysis.targets.registry import PROVIDERS
from onnxlint.model.dtypes import HALVES
from onnxlint.report.formats import FORMATS, TERMINAL_FORMATS
from onnxlint.repository.config import FAIL_ON_LEVELS
from onnxlint.version import VERSION

_NOT_A_FLAG_PREFIX = "\0"  # no real argument can hold it
_COMMON_FLAGS = (
    "--expect", "--target", "--measure", "--inputs", "--reference", "--fix", "--fix-to", "--convert", "--against",
    "--summary", "--explain",
)  # fmt: skip


def parse_arguments(argv: Sequence[str]) -> argparse.Namespace:
    parser = _build_parser()
    # pre-commit passes a file named `-x.onnx` with no `--` before it.
    end = argv.index("--") if "--" in argv else len(argv)
    shielded = [
        _NOT_A_FLAG_PREFIX + a if a.startswith("-") and "." in a and os.path.lexists(a) else a for a in argv[:end]
    ]
    arguments = parser.parse_intermixed_args(
        [*_add_inputs_flag_before_samples(shielded), *(_NOT_A_FLAG_PREFIX + a for a in argv[end + 1 :])]
    )
    for name, value in vars(arguments).items():
        if isinstance(value, str):
            setattr(arguments, name, value.removeprefix(_NOT_A_FLAG_PREFIX))
        elif isinstance(value, list):
            setattr(arguments, name, [item.removeprefix(_NOT_A_FLAG_PREFIX) for item in value])
    arguments.paths = [path for word in arguments.paths for path in expand_glob(word) or [word]]
    arguments.inputs = [path for word in arguments.inputs for path in expand_glob(word) or [word]]
    if problem := _describe_flag_conflict(arguments):
        parser.error(problem)
    arguments.fix |= arguments.fix_to is not None
    return arguments


def _add_inputs_flag_before_samples(words: list[str]) -> list[str]:
    """Rewrite `--inputs a.npz b.npz` as `--inputs a.npz --inputs b.npz`.

    A shell expands `--inputs *.npz` to the first form.
    """
    if os.environ.get("PRE_COMMIT"):  # there, the changed files follow the flags
        return words
    flagged: list[str] = []
    for word in words:
        if flagged[-2:-1] == ["--inputs"] and re.search(r"(?i)\.np[yz]$|test_data_set_\d+[/\\]?$", word):
            flagged += [] if word.startswith("-") else ["--inputs"]
        flagged.append(word)
    return flagged


def expand_glob(word: str) -> list[str]:
    """Return the existing paths that match a file name or glob, since Windows' shells do not expand globs."""
    if os.path.lexists(word):
        return [word]
    import glob

    return sorted(glob.glob(word, recursive=True))


def _describe_flag_conflict(arguments: argparse.Namespace) -> str | None:
    """Return an error message if the flags cannot be combined, or else None.

    Only flags with no counterpart in the Python API are checked here.
    """
    if arguments.convert and arguments.fix:
        return "--convert never replaces its source, so it takes --fix-to PATH and not --fix"
    if arguments.convert and arguments.show:
        return "--convert cannot be combined with --show"
    if arguments.jobs is not None and arguments.jobs < 1:
        return "--jobs must be 1 or more"
    if arguments.isolated and arguments.config:
        return "--isolated and --config exclude each other"
    if arguments.write_baseline and (arguments.fix or arguments.fix_to or arguments.diff) and not arguments.convert:
        return "--write-baseline cannot be combined with --fix or --diff"
    if arguments.changed and not arguments.against:
        return "--changed needs --against REV, the revision since which files have changed"
    if arguments.accept and (other := _flag_conflicting_with_accept(arguments)):
        return f"--accept cannot be combined with {other}"
    if arguments.diff and arguments.output_format not in TERMINAL_FORMATS:
        return "--diff prints a diff, so it takes no --output-format"
    return None


def _flag_conflicting_with_accept(arguments: argparse.Namespace) -> str | None:
    flags = {
        "--write-baseline": arguments.write_baseline,
        "--convert": arguments.convert,
        "--fix or --diff": arguments.fix or arguments.fix_to or arguments.diff,
        "an empty --baseline": arguments.baseline == "",
        "--isolated, unless --baseline names a file": arguments.isolated and not arguments.baseline,
    }
    return next((flag for flag, is_given in flags.items() if is_given), None)


def _build_parser() -> argparse.ArgumentParser:
    parser = argparse.ArgumentParser(
        "onnxlint",
        usage="onnxlint [OPTIONS] [PATH ...]",
        description="Check and repair ONNX models. A PATH is a model, a folder or a glob.",
        epilog="Exit status: 0 if nothing is left, 1 if findings are left, 2 for bad usage or an unreadable file.",
        allow_abbrev=False,
        add_help=False,
        # Each new argument makes a formatter, and one that asks for the terminal's width imports much.
        formatter_class=lambda prog: argparse.HelpFormatter(prog, width=80),
    )
    parser.add_argument("paths", nargs="*", metavar="PATH", help="the current folder by default")
    groups: dict[str, list[argparse.Action]] = {}

    def add_flag_group(title: str) -> Callable[..., None]:
        add_argument, flags = parser.add_argument_group(title).add_argument, groups.setdefault(title, [])
        return lambda *names, **details: flags.append(add_argument(*names, **details))

    class ShortHelp(argparse.Action):
        def __call__(self, *_: object, **__: object) -> None:
            from onnxlint.cli.usage import short_help

            print(short_help(parser, groups, _COMMON_FLAGS), end="")
            parser.exit()

    add = add_flag_group("checking")
    add("--expect", metavar="TYPE", help="the type that MatMul, Conv and their kin should have")
    add(
        "--target",
        action="append",
        default=[],
        metavar="NAMES",
        help=f"{', '.join(TARGETS)}; or with a version, as in ort-cpu@1.17 or opset@15",
    )
    add("--runtime", action="store_true", help="also load each model in ONNX Runtime")
    add("--custom-ops", action="append", default=[], metavar="LIBRARY", help="load it wherever a model is run")
    add("--select", action="append", metavar="RULES", help="check only these (comma-separated, or `all`)")
    add("--extend-select", action="append", default=[], metavar="RULES", help="check these too")
    add("--ignore", action="append", default=[], metavar="RULES", help="neither report nor fix these")
    add("--exclude", action="append", default=[], metavar="GLOB", help="skip these files, even if named")
    add("--skip-pointers", action="store_true", help="skip what Git LFS, git-annex or DVC has not fetched")

    add = add_flag_group("measuring")
    add("--measure", action="store_true", help="run each model as a GPU would, and judge its outputs")
    add("--inputs", action="append", default=[], metavar="PATH", help="samples: .npz, .npy or a folder")
    add("--reference", metavar="MODEL", help="the float32 source, to compare with")
    add("--provider", metavar="NAME", help=f"also run on this real one: {', '.join(PROVIDERS)}")
    add("--tolerance", type=float, metavar="X", help="the error that is still right (float16: 0.05, bfloat16: 0.1)")

    add = add_flag_group("fixing")
    add("--fix", action="store_true", help="apply the safe fixes, in place")
    add("--fix-to", metavar="PATH", help="fix one model, and write the result to PATH")
    add("--diff", action="store_true", help="print what --fix would change, and write nothing")
    add("--unsafe-fixes", action="store_true", help="also apply fixes that guess, or change results")
    add("--retype-outputs", action="store_true", help="let outputs return to the type that was meant")

    add = add_flag_group("converting")
    add(
        "--convert",
        choices=sorted(HALVES, reverse=True),
        metavar="TYPE",
        help="try float16 or bfloat16; --fix-to writes it",
    )
    add("--keep-float32", action="append", default=[], metavar="GLOB", help="keep these nodes wide, by name or op")
    add("--convert-io", action="store_true", help="convert the inputs and outputs too")

    add = add_flag_group("reviewing in a team")
    add("--against", metavar="REV|FILE", help="show what changed, and find what breaks callers")
    add("--changed", action="store_true", help="also check all that the change touches, and by default only that")
    add("--accept", action="store_true", help="add this run's warnings to the baseline")
    add("--config", metavar="FILE", help="use this config file for every model")
    add("--isolated", action="store_true", help="read no config file")
    add("--baseline", metavar="FILE", help="skip the findings in this file; if empty, use no baseline")
    add("--write-baseline", metavar="FILE", help="record the current findings, and exit 0")
    add("--fail-on", choices=FAIL_ON_LEVELS, help="the lowest level that fails (default: warning)")
    add("--exit-zero", action="store_true", help="exit 0 despite findings")
    add("--exit-non-zero-on-fix", action="store_true", help="exit 1 if a file was changed")

    add = add_flag_group("output")
    add("--summary", action="store_true", help="also print each model's precision")
    add("--explain", metavar="RULE", help="say what a rule finds, and why")
    add("--output-format", choices=FORMATS, default="full", metavar="FORMAT", help=", ".join(FORMATS))
    add("--output-file", metavar="FILE", help="write the report here, not to stdout")
    add("--statistics", action="store_true", help="count the findings by rule")
    add("--list-rules", action="store_true", help="list the rules")
    add("--show", action="store_true", help="print the typed graph as text")
    add("--quiet", "-q", action="store_true", help="print only findings and errors")
    add("--verbose", "-v", action="store_true", help="log each run and each decision to stderr")
    add("--color", choices=("auto", "always", "never"), default="auto", help="auto honours NO_COLOR")
    add("--jobs", "-j", type=int, metavar="N", help="processes to use (default: all cores)")
    add("--version", action="version", version=f"onnxlint {VERSION}")

    parser.add_argument("--help", "-h", action=ShortHelp, nargs=0, help="show the common flags")
    parser.add_argument("--help-all", action="help", help="show this")
    parser.set_defaults(sarif_file=None, may_fetch=False)  # only the action sets these
    parser.formatter_class = argparse.HelpFormatter
    return parser
