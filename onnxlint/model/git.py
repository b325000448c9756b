"""Ask git about files. With no git, or outside a repository, it knows nothing."""

import os


def list_files(folder: str, *arguments: str) -> list[str] | None:
    """The output of `git ls-files` in `folder`; None if git has no answer."""
    import subprocess

    # A hook's GIT_DIR and GIT_INDEX_FILE are relative to where it started.
    environment = dict(os.environ)
    for name in ("GIT_DIR", "GIT_INDEX_FILE", "GIT_WORK_TREE"):
        if name in environment:
            environment[name] = os.path.abspath(environment[name])
    if "GIT_DIR" in environment:
        environment.setdefault("GIT_WORK_TREE", os.getcwd())
    command = ["git", "--literal-pathspecs", "-c", "core.fsmonitor=false", "ls-files", "-z", *arguments]
    try:
        done = subprocess.run(command, cwd=folder, env=environment, capture_output=True, check=True)
    except (OSError, subprocess.CalledProcessError):
        return None
    return [os.fsdecode(name) for name in done.stdout.split(b"\0") if name]


def is_left_out(path: str) -> bool:
    """Whether a file is neither tracked nor ignored."""
    folder, name = os.path.split(os.path.abspath(path))
    return bool(list_files(folder, "--others", "--exclude-standard", "--", name))
