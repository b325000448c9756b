"""Ask git about files. With no git, or outside a repository, it knows nothing."""

import os


def list_files(folder: str, *arguments: str) -> list[str] | None:
    """The output of `git ls-files` in `folder`; None if git has no answer."""
    import subprocess

    if (program := _program()) is None:
        return None
    environment = {name: value for name, value in os.environ.items() if not name.endswith("_PATHSPECS")}
    # A hook's GIT_DIR and GIT_INDEX_FILE are relative to where it started.
    for name in ("GIT_DIR", "GIT_INDEX_FILE", "GIT_WORK_TREE"):
        if name in environment:
            environment[name] = os.path.abspath(environment[name])
    if "GIT_DIR" in environment:
        environment.setdefault("GIT_WORK_TREE", os.getcwd())
    command = [program, "-c", "core.fsmonitor=false", "ls-files", "-z", *arguments]
    try:
        done = subprocess.run(command, cwd=folder, env=environment, capture_output=True, check=True)
    except (OSError, subprocess.CalledProcessError):
        return None
    return [os.fsdecode(name) for name in done.stdout.split(b"\0") if name]


def _program() -> str | None:
    """Never one in the checked repository: Windows looks in the current folder first, and so does `shutil.which`."""
    name = "git.exe" if os.name == "nt" else "git"
    paths = (os.path.join(folder, name) for folder in os.get_exec_path() if os.path.isabs(folder))
    return next((path for path in paths if os.path.isfile(path) and os.access(path, os.X_OK)), None)


def is_left_out(path: str) -> bool:
    """Whether a file is neither tracked nor ignored."""
    folder, name = os.path.split(os.path.abspath(path))
    return bool(list_files(folder, "--others", "--exclude-standard", "--", f":(literal){name}"))
