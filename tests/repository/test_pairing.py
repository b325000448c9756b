"""Which file is a model's source, and which models are a source's variants."""

import os
from pathlib import Path

import pytest

from onnxlint.repository.config import Config, ConfigFinder, parse_config
from onnxlint.repository.errors import SettingsError
from onnxlint.repository.families import SourceAndVariantFinder, configured_reference_path, guess_source_model_paths
from onnxlint.repository.git import UntrackedFiles
from tests.programs import git
from tests.repository.trees import files, link, needs_links, posix
from tests.samples import write_text

YAML = ".onnxlint.yaml"


def key(reference, folder="."):
    return parse_config(f"{folder}/{YAML}", f"reference: {reference}".encode())


def source(model, config=None, untracked=None):
    found = SourceAndVariantFinder(untracked).find_source_model(config or Config(), model)
    return found and (Path(found.path).as_posix(), found.is_by_name)


def variants(*sources, untracked=None):
    found = SourceAndVariantFinder(untracked).find_variants(list(map(os.path.normpath, sources)), ConfigFinder(None))
    return [Path(path).as_posix() for path in found]


def test_each_suffix_is_taken_off_in_turn():
    names = [name for name in guess_source_model_paths("m_optimized_int8.onnx") if "fp32" not in name]
    assert names == ["m_optimized.onnx", "m.onnx"]
    assert list(guess_source_model_paths("m_int8.bin")) == list(guess_source_model_paths("m.onnx")) == []


def test_the_likeliest_name_that_is_there_is_the_source():
    files("m_fp16.onnx")
    assert source("m_fp16.onnx") is None
    files("m.onnx")
    assert source("m_fp16.onnx") == ("m.onnx", True)
    files("m_fp32.onnx.dvc")
    assert source("m_fp16.onnx") == ("m_fp32.onnx", True)


@needs_links
@pytest.mark.parametrize(
    ("links", "is_source"),
    [
        ({"a/m.onnx": "v2.onnx"}, True),
        ({"a/m.onnx": "m_fp16.onnx"}, False),
        ({"a/m.onnx": "../disk/m.onnx"}, False),
        ({"a/m.onnx": "../disk/m.onnx", "a/m_fp16.onnx": "../disk/half.onnx"}, True),
        ({"a/m.onnx": "../.dvc/cache/0"}, True),
    ],
)
def test_a_namesake_may_link_only_beside_the_variant_or_into_a_store(links, is_source):
    files("a/v2.onnx", "disk/m.onnx", "disk/half.onnx", ".dvc/cache/0", *{"a/m_fp16.onnx"} - links.keys())
    for path, target in links.items():
        link(path, target)
    assert source("a/m_fp16.onnx") == (("a/m.onnx", True) if is_source else None)


@pytest.mark.parametrize(
    ("reference", "expected"),
    [
        ("{'m_*': full.onnx}", ("a/full.onnx", False)),
        ("{'*_fp16.onnx': '../*.onnx'}", ("m.onnx", False)),
        ("{'m_*': []}", None),
        ("{other.onnx: full.onnx}", ("a/m.onnx", True)),
    ],
)
def test_the_key_wins_over_the_name(reference, expected):
    files("a/m_fp16.onnx", "a/m.onnx", "a/full.onnx", "m.onnx")
    assert source("a/m_fp16.onnx", key(reference)) == expected


@pytest.mark.parametrize(
    ("reference", "words"),
    [
        ("../full.onnx", "lies outside"),
        ("gone.onnx", "does not exist"),
        ("{m.onnx: m.onnx}", "is the model itself"),
        ("{m.onnx: m.onnx, '*.txt': m.onnx, n.onnx: other.onnx}", "is the model itself"),
        ("'*.onnx'", "stands for no part"),
        ("{'*.onnx': '*_*.onnx'}", "stands for no part"),
    ],
)
def test_a_reference_that_cannot_be_the_source_is_refused(reference, words):
    files("full.onnx", "a/m.onnx", "a/n.onnx", "a/notes.txt")
    with pytest.raises(SettingsError, match=words):
        source("a/m.onnx", key(reference, "a"))


@pytest.mark.parametrize("folder", ["", "a/"])
def test_one_reference_for_all_leaves_the_source_without_one(folder):
    files(f"{folder}m.onnx", f"{folder}small.onnx")
    assert source(f"{folder}m.onnx", key("m.onnx")) is None
    assert configured_reference_path(Config(), f"{folder}small.onnx") is None


def test_in_a_hook_an_untracked_source_serves_only_an_untracked_variant(repository):
    files("m.onnx", "m_fp16.onnx", "m_int8.onnx")
    git("add", "m_fp16.onnx")
    assert source("m_fp16.onnx", untracked=UntrackedFiles()) is None
    assert source("m_int8.onnx", untracked=UntrackedFiles()) == source("m_fp16.onnx") == ("m.onnx", True)
    with pytest.raises(SettingsError, match="neither tracked nor ignored"):
        source("m_fp16.onnx", key("m.onnx"), UntrackedFiles())
    git("add", "m.onnx")
    assert variants("m.onnx", untracked=UntrackedFiles()) == ["m_fp16.onnx"]


def test_a_deleted_source_has_the_variants_that_it_would_have_if_it_were_there():
    files("m_fp16.onnx", "m_int8.onnx", "other_fp16.onnx")
    assert variants("m.onnx") == ["m_fp16.onnx", "m_int8.onnx"]
    assert variants("m.onnx", "m_int8.onnx") == ["m_fp16.onnx"]
    files("m_fp32.onnx")
    assert variants("m.onnx") == []


def test_a_key_above_the_source_finds_variants_in_other_folders(tmp_path):
    write_text(YAML, "reference: {small/m.onnx: ../full/m.onnx, m_int8.onnx: []}")
    files("full/m.onnx", "full/m_fp16.onnx", "full/m_int8.onnx", "small/m.onnx")
    assert variants("full/m.onnx") == ["full/m_fp16.onnx", "small/m.onnx"]
    absolute = variants(tmp_path / "full/m.onnx")
    assert all(map(os.path.isabs, absolute)) and posix(absolute) == ["full/m_fp16.onnx", "small/m.onnx"]
