select: [folded-float64, scalar-upcast, stale-annotation, mixed-float]
extend-select: [mixed-types]
ignore: [mixed-float]
exclude: [vendor]
per-file-ignores:
  "models/stale*.onnx": [stale-annotation]
allow:
  - rule: scalar-upcast
    path: models/upcast.onnx
    node: scale
    origin: alpha
    reason: This product is meant to run in float32.
baseline: baseline.json
fail-on: error
skip-pointers: true
