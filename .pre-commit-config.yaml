# These run the tools of the active development environment: see CONTRIBUTING.md.
repos:
  - repo: local
    hooks:
      - id: ruff-check
        name: ruff check
        entry: ruff check --fix
        language: system
        types: [python]
      - id: ruff-format
        name: ruff format
        entry: ruff format
        language: system
        types: [python]
      - id: mypy
        name: mypy
        entry: mypy --strict
        language: system
        files: ^onnxlint/
        pass_filenames: false
      - id: imports
        name: imports run one way
        entry: lint-imports
        language: system
        files: ^onnxlint/
        pass_filenames: false
