"""Find the commit that the action's `against: auto` stands for, from the event that has started the workflow."""

import json
import os
from contextlib import suppress
from typing import Any

from onnxlint.repository import git, remote
from onnxlint.repository.errors import SettingsError


def base_commit_of_github_event(folder: str) -> str | None:
    """Return the commit to compare with in a GitHub workflow: a pull request's base, or the one before a push.

    A merge queue gives its base too. None for any other event, such as a scheduled run.
    """
    event = _read_github_event()
    try:
        root = git.run_for_text(folder, "rev-parse", "--show-toplevel")
        if "pull_request" in event:
            return _base_of_pull_request(root, event["pull_request"])
        if "merge_group" in event:
            return str(event["merge_group"]["base_sha"])
        return _base_of_push(root, event) if "before" in event else None
    except git.GitError as error:
        raise SettingsError(f"`against: auto` needs a checkout of the repository; {error}") from error
    except (KeyError, TypeError) as error:
        raise SettingsError(f"`against: auto` does not know this event, which lacks {error}") from error


def _read_github_event() -> dict[str, Any]:
    with suppress(OSError, ValueError), open(os.environ.get("GITHUB_EVENT_PATH", ""), "rb") as file:
        if isinstance(event := json.load(file), dict):
            return event
    raise SettingsError("`against: auto` cannot read the event in GITHUB_EVENT_PATH; name a revision instead")


def _base_of_pull_request(root: str, request: dict[str, Any]) -> str:
    """Return the commit to compare a pull request with, which may differ from the event's `base.sha`.

    It is HEAD's first parent if HEAD is GitHub's merge commit, and otherwise the merge base with `base.sha`.
    """
    # A shallow clone hides the parents from every other command.
    header = git.run_for_text(root, "cat-file", "commit", "HEAD").partition("\n\n")[0]
    parents = [line.removeprefix("parent ") for line in header.splitlines() if line.startswith("parent ")]
    if parents[1:] == [request["head"]["sha"]]:
        return parents[0]
    base = str(request["base"]["sha"])
    return remote.find_or_fetch_merge_base(root, base) or base


def _base_of_push(root: str, event: dict[str, Any]) -> str:
    """Return the commit that the branch was at before a push.

    A branch's first push has no such commit, and a force push may have lost it. The result is then the merge base with
    the default branch, or `NO_COMMIT` if the push is to that branch or there is no merge base.
    """
    if event["before"].strip("0") and (before := remote.find_or_fetch_commit(root, event["before"])):
        return before
    main = event.get("repository", {}).get("default_branch")
    is_on_main = main is None or event.get("ref") == f"refs/heads/{main}"
    if is_on_main:
        return git.NO_COMMIT
    return remote.find_or_fetch_merge_base(root, f"{remote.remote_name(root)}/{main}") or git.NO_COMMIT
