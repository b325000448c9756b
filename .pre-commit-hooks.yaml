# identify has no tag for ONNX, and `types: [binary]` would skip Git LFS pointers, so these match by name.
- id: onnxlint
  name: onnxlint
  description: Find element-type faults in ONNX models.
  entry: onnxlint
  language: python
  files: '(?i)\.onnx([._]data(_\d+)?)?$'
  types: []
  types_or: [file, symlink]
  require_serial: true
  minimum_pre_commit_version: "2.9.2"

# `--fix` is in the entry, since a user's `args` replace the hook's.
- id: onnxlint-fix
  name: onnxlint (fix)
  description: Repair element-type faults in ONNX models.
  entry: onnxlint --fix --exit-non-zero-on-fix
  language: python
  files: '(?i)\.onnx([._]data(_\d+)?)?$'
  types: []
  types_or: [file, symlink]
  require_serial: true
  minimum_pre_commit_version: "2.9.2"

# A changed sample stands for the model beside it.
- id: onnxlint-measure
  name: onnxlint (measure)
  description: Run 16-bit ONNX models as a GPU would, and find where their numbers go wrong.
  entry: onnxlint --measure
  language: python
  files: '(?i)\.onnx([._]data(_\d+)?)?$|\.inputs?\.([^/]*\.)?np[yz]$'
  types: []
  types_or: [file, symlink]
  require_serial: true
  minimum_pre_commit_version: "2.9.2"

# It always runs, since a hook is not given deleted files, and asks git what the commit touches.
- id: onnxlint-review
  name: onnxlint (review)
  description: Check ONNX models against their last commit, and variants against their source.
  entry: onnxlint --measure --runtime --against HEAD --changed
  language: python
  files: '(?i)\.onnx(\.dvc)?$|(^|/)(\.onnxlint\.ya?ml|pyproject\.toml)$'
  types: []
  types_or: [file, symlink]
  always_run: true
  stages: [pre-commit, pre-merge-commit, pre-push, manual]
  require_serial: true
  minimum_pre_commit_version: "3.2.0"
