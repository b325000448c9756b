name: onnxlint
description: Find element-type faults in ONNX models, with annotations and a job summary.
branding:
  icon: check-circle
  color: blue

inputs:
  paths:
    description: Models, folders or globs, one to a line or with spaces between them.
    default: .
  args:
    description: More arguments for onnxlint, such as `--fail-on error`.
    default: ""
  against:
    description: >-
      What to compare each model with: `auto` for the base of the pull request or the push, or a branch, tag or commit.
      It is fetched if the checkout lacks it.
    default: ""
  sarif-file:
    description: Also write a SARIF report to this file.
    default: ""
  python-version:
    description: The Python that onnxlint runs on. The job's own Python is left as it is.
    default: "3.12"

outputs:
  findings:
    description: How many findings are left.
    value: ${{ steps.lint.outputs.findings }}
  errors:
    description: How many of them are errors.
    value: ${{ steps.lint.outputs.errors }}
  warnings:
    description: How many of them are warnings.
    value: ${{ steps.lint.outputs.warnings }}
  fixed:
    description: How many findings `--fix` repaired.
    value: ${{ steps.lint.outputs.fixed }}
  unreadable:
    description: How many files could not be read, such as Git LFS pointers.
    value: ${{ steps.lint.outputs.unreadable }}
  exit-code:
    description: 0 if nothing is left, 1 for findings, 2 for bad settings or an unreadable file.
    value: ${{ steps.lint.outputs.exit-code }}

runs:
  using: composite
  steps:
    - id: python
      uses: actions/setup-python@e797f83bcb11b83ae66e0230d6156d7c80228e7c # v6.0.0
      with:
        python-version: ${{ inputs.python-version }}
        update-environment: false

    - id: install
      name: Install onnxlint
      shell: bash
      env:
        BASE_PYTHON: ${{ steps.python.outputs.python-path }}
      # With -I and -P, no module comes from the repository under test or from the job's PYTHONPATH.
      run: |
        # setup-python's interpreter looks for its library where a hosted runner has it, and a container does not.
        libraries="${BASE_PYTHON%/bin/*}/lib${LD_LIBRARY_PATH:+:$LD_LIBRARY_PATH}"
        if [ "$RUNNER_OS" = Linux ]; then export LD_LIBRARY_PATH="$libraries"; fi
        key=$(cksum <<< "$GITHUB_ACTION_PATH $BASE_PYTHON")
        venv="$RUNNER_TEMP/onnxlint-${key%% *}"
        if [ "$RUNNER_OS" = Windows ]; then python="$venv/Scripts/python.exe"; else python="$venv/bin/python"; fi
        if [ ! -e "$venv/ready" ]; then
          unset PYTHONPATH
          "$BASE_PYTHON" -I -m venv "$venv"
          "$python" -I -m pip install --quiet --disable-pip-version-check --no-compile "$GITHUB_ACTION_PATH"
          touch "$venv/ready"
        fi
        echo "python=$python" >> "$GITHUB_OUTPUT"
        echo "libraries=$libraries" >> "$GITHUB_OUTPUT"

    - id: lint
      name: Run onnxlint
      shell: bash
      env:
        ONNXLINT_PYTHON: ${{ steps.install.outputs.python }}
        ONNXLINT_LIBRARIES: ${{ steps.install.outputs.libraries }}
        ONNXLINT_PATHS: ${{ inputs.paths }}
        ONNXLINT_ARGS: ${{ inputs.args }}
        ONNXLINT_AGAINST: ${{ inputs.against }}
        ONNXLINT_SARIF_FILE: ${{ inputs.sarif-file }}
      run: |
        unset PYTHONPATH
        if [ "$RUNNER_OS" = Linux ]; then export LD_LIBRARY_PATH="$ONNXLINT_LIBRARIES"; fi
        "$ONNXLINT_PYTHON" -P -m onnxlint.cli.action
