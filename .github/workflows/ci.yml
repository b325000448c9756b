name: CI

on:
  push:
    branches: [main]
  pull_request:

permissions:
  contents: read

defaults:
  run:
    shell: bash

jobs:
  checks:
    strategy:
      fail-fast: false
      matrix:
        os: [ubuntu-latest, macos-latest, windows-latest]
        python: ["3.11", "3.14"]
    runs-on: ${{ matrix.os }}
    timeout-minutes: 45
    steps:
      - uses: actions/checkout@08c6903cd8c0fde910a37f88322edcfb5dd907a8 # v5.0.0
        with:
          persist-credentials: false
      - uses: actions/setup-python@e797f83bcb11b83ae66e0230d6156d7c80228e7c # v6.0.0
        with:
          python-version: ${{ matrix.python }}
      - run: bash .ci/run
        env:
          PYTHON: python

  action:
    strategy:
      fail-fast: false
      matrix:
        os: [ubuntu-latest, macos-latest, windows-latest]
    runs-on: ${{ matrix.os }}
    timeout-minutes: 15
    steps:
      - uses: actions/checkout@08c6903cd8c0fde910a37f88322edcfb5dd907a8 # v5.0.0
        with:
          persist-credentials: false
      - name: Lint the faulty examples
        id: faulty
        uses: ./ # zizmor: ignore[self-repository] not every runner takes a bare `$/`
        continue-on-error: true
        with:
          paths: examples
      - name: Repair them
        id: repaired
        uses: ./ # zizmor: ignore[self-repository] not every runner takes a bare `$/`
        with:
          paths: examples
          args: --fix
      - name: The first run failed, and the second fixed all that it had found
        env:
          OUTCOME: ${{ steps.faulty.outcome }}
          FOUND: ${{ steps.faulty.outputs.findings }}
          FIXED: ${{ steps.repaired.outputs.fixed }}
        run: |
          test "$OUTCOME" = failure
          test "$FOUND" -gt 0
          test "$FIXED" = "$FOUND"
