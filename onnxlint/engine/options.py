"""The options that a caller can choose. The command and the API both fill them in, so they are validated alike."""

import os
from collections.abc import Callable, Iterable, Mapping
from typing import Any, Literal, NamedTuple

from onnxlint.analysis.targets.registry import PROVIDERS
from onnxlint.model.dtypes import HALVES
from onnxlint.repository.errors import MissingFileError, SettingsError, unknown_name_error

OptionSpeller = Callable[[str], str]  # turns an option's name into what the caller would have to write


class Options(NamedTuple):
    """The flags of the command, or the arguments of `check`, `fix` and `convert`, as they were given."""

    select: Iterable[str] | None = None
    extend_select: Iterable[str] = ()
    ignore: Iterable[str] = ()
    expect: str | None = None
    target: Iterable[str] = ()
    runtime: bool = False
    measure: bool = False
    inputs: tuple[str | Mapping[str, Any], ...] = ()  # paths, or arrays by input name
    reference: str | bytes | None = None  # a path, or a serialised model
    tolerance: float | None = None
    provider: str | None = None  # a real execution provider, to run on as well
    custom_ops: tuple[str, ...] = ()  # the paths of libraries for ONNX Runtime
    against: "str | os.PathLike[str] | bytes | None" = None  # a string may be a file or a revision
    mode: Literal["check", "fix", "diff"] = "check"
    unsafe: bool = False
    retype_outputs: bool = False
    fix_to: str | None = None
    convert: str | None = None
    convert_io: bool = False
    keep_float32: tuple[str, ...] = ()  # globs of nodes' names or op types
    baseline: str | None = None  # empty for none, whatever the config says
    writes_baseline: bool = False
    reads_default_baseline: bool = False  # the one at the repository's root, where none is named
    accepts: bool = False  # the warnings are then added to the baseline
    skip_pointers: bool = False
    committing: bool = False  # running as a pre-commit hook
    program: str = "onnxlint"  # how the user starts it
    may_fetch: bool = False  # what the checkout lacks of the revision
    wants_overview: bool = False
    verbose: bool = False

    @property
    def needs_measuring(self) -> bool:
        """Whether models are to be run: `measure` is set, or an option that implies it, such as `inputs`."""
        return self.measure or bool(self.inputs or self.convert or self.provider) or self.reference is not None

    def validate(self, spell: OptionSpeller) -> None:
        """Raise `SettingsError` for an invalid value, or for options that do not go together."""
        if self.tolerance is not None and not self.needs_measuring:
            raise SettingsError(f"{spell('tolerance')} needs {spell('measure')}")
        if self.tolerance is not None and not 0 < self.tolerance < float("inf"):
            raise SettingsError(f"{spell('tolerance')} must be a number above 0")
        # An unset shell variable must not mean "in place", "no target" or "compare with nothing".
        if self.fix_to == "":
            raise SettingsError(f"{spell('fix-to')} needs a path")
        if any(not names.strip(", ") for names in self.target):
            raise SettingsError(f"{spell('target')} needs a name")
        if self.against == "":
            raise SettingsError("there is no revision or file to compare against")
        if self.provider is not None and self.provider not in PROVIDERS:
            raise unknown_name_error("provider", self.provider, PROVIDERS)
        self._validate_conversion(spell)
        named = {"reference": [self.reference], "sample": self.inputs, "library": self.custom_ops}
        for what, paths in named.items():
            for path in paths:
                if isinstance(path, str) and not os.path.exists(path):
                    raise MissingFileError(f"the {what} {path}: there is no such file")

    def _validate_conversion(self, spell: OptionSpeller) -> None:
        if self.convert is None:
            if self.convert_io or self.keep_float32:
                raise SettingsError(
                    f"{spell('convert-io' if self.convert_io else 'keep-float32')} needs {spell('convert')}"
                )
            return
        if self.convert not in HALVES:
            raise SettingsError(f"a model is converted to float16 or bfloat16, not to {self.convert!r}")
        others = {
            "reference": self.reference is not None,
            "against": self.against is not None,
            "diff": self.mode == "diff",
            "write-baseline": self.writes_baseline,
        }
        if other := next((name for name, is_given in others.items() if is_given), None):
            raise SettingsError(f"{spell('convert')} cannot be combined with {spell(other)}")
