"""The file holds stack traces or paths from the machine that exported it.

**Why:** PyTorch's exporters store user names, folders and source lines with each node.

**Example:** a node's metadata holds `File "/home/user/net.py", line 7, in forward`.

**Fix:** traces are removed, and paths shortened. Unsafe if the model's own `metadata_props` change.
"""

import re
from collections.abc import Iterator
from typing import Any

from onnxlint.model.proto import ModelProto, field_as_str, set_string_field
from onnxlint.model.walk import all_graphs, subgraphs
from onnxlint.precision.requirements import Change
from onnxlint.rules.base import Context, Diagnostic, Fix

# A frame as Python prints it, with its indented line of source, or as TorchScript does.
_STACK_FRAME = re.compile(
    r'(?m)^[ \t]*File "[^"\n]+", line \d+.*\n?(?:[ \t]+(?!File ").*\n?)*|^.*\.py(?:\(\d+\):|:\d+:\d+).*\n?'
)
_HOME_FOLDERS = re.compile(r"(?<![\w.:/])(?:/home|/Users|/root|[A-Za-z]:[\\/]+Users)[\\/]+(?:[^\s\\/'\"]+[\\/]+)*")


def check(context: Context) -> Iterator[Diagnostic]:
    model = context.program.model.proto
    texts = [words for message in _protos_with_metadata(model) for words in _doc_and_metadata_strings(message)]
    if not (traces := [words for words in texts if _without_traces_and_paths(words) != words]):
        return
    is_read = any(
        _without_traces_and_paths(field_as_str(entry.value)) != field_as_str(entry.value)
        for entry in model.metadata_props
    )
    size = sum(len(words) - len(_without_traces_and_paths(words)) for words in traces)
    yield Diagnostic(
        f"the file holds {size:,} characters of stack traces or local paths",
        context.program.main,
        subject="metadata",
        fix=Fix(
            "remove them",
            Change(amend=_strip_traces_and_paths),
            unsafe="a program may read the model's metadata" if is_read else None,
        ),
    )


def _without_traces_and_paths(words: str) -> str:
    return _HOME_FOLDERS.sub("", _STACK_FRAME.sub("", words))


def _protos_with_metadata(model: ModelProto) -> Iterator[Any]:
    """The model's protobuf messages that have a `doc_string` and `metadata_props`."""
    in_functions = [node for function in model.functions for node in function.node]
    roots = [model.graph, *(g for node in in_functions for attribute in node.attribute for g in subgraphs(attribute))]
    yield from (model, *model.functions, *in_functions)
    for graph in (graph for root in roots for graph in all_graphs(root)):
        yield from (graph, *graph.node, *graph.input, *graph.output, *graph.value_info, *graph.initializer)


def _doc_and_metadata_strings(message: Any) -> list[str]:
    return [field_as_str(message.doc_string), *(field_as_str(entry.value) for entry in message.metadata_props)]


def _strip_traces_and_paths(model: ModelProto) -> None:
    for message in _protos_with_metadata(model):
        if (words := _without_traces_and_paths(field_as_str(message.doc_string))) != field_as_str(message.doc_string):
            set_string_field(message, "doc_string", *filter(str.strip, [words]))
        for index, entry in reversed(list(enumerate(message.metadata_props))):
            if (words := _without_traces_and_paths(field_as_str(entry.value))) == field_as_str(entry.value):
                continue
            if words.strip():
                set_string_field(entry, "value", words)
            else:
                del message.metadata_props[index]
