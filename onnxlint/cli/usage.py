"""The short help: the common flags by task, and only the names of the others."""

import textwrap
from argparse import Action, ArgumentParser
from collections.abc import Collection, Mapping, Sequence

_COLUMNS = 80
_DEFAULT_BEHAVIOR_TEXT = "With no flag, it checks types, runs nothing, and exits 1 on findings."


def short_help(parser: ArgumentParser, groups: Mapping[str, Sequence[Action]], common: Collection[str]) -> str:
    """The text of `--help`, which explains only the common flags."""
    lines = [f"usage: {parser.usage}", parser.description or "", _DEFAULT_BEHAVIOR_TEXT]
    for title, flags in groups.items():
        shown = [flag for flag in flags if flag.option_strings[0] in common]
        others = " ".join(flag.option_strings[0] for flag in flags if flag not in shown)
        lines += [f"{title}:", *(f"  {_flag_with_metavar(flag):24}{_shortened_flag_help(flag)}" for flag in shown)]
        lines += textwrap.wrap(
            others,
            _COLUMNS,
            initial_indent="  also " if shown else "  ",
            subsequent_indent="    ",
            break_on_hyphens=False,
        )
    return "\n".join([*lines, "--help-all explains every flag.", ""])


def _shortened_flag_help(flag: Action) -> str:
    return (flag.help or "").partition("; or ")[0]


def _flag_with_metavar(flag: Action) -> str:
    return f"{flag.option_strings[0]} {flag.metavar or ''}"
