<?xml version="1.0" encoding="UTF-8"?>
<testsuites name="onnxlint" tests="12" failures="10" errors="1" skipped="0">
  <testsuite name="branches.onnx" tests="1" failures="1" errors="0" skipped="0">
    <testcase classname="branches.onnx" name="mixed-float: k">
      <failure type="error" message="`k` is float32, but meets float16 at Mul">branches.onnx, node #0 (Mul, output `t`) in choose &gt; then_branch: `k` is float32, but meets float16 at Mul; note: ONNX never promotes types by itself, so a Cast is missing here; fix (safe): store `k` as float16</failure>
    </testcase>
  </testsuite>
  <testsuite name="clean.onnx" tests="1" failures="0" errors="0" skipped="0">
    <testcase classname="clean.onnx" name="onnxlint" />
  </testsuite>
  <testsuite name="folded.onnx" tests="1" failures="1" errors="0" skipped="0">
    <testcase classname="folded.onnx" name="folded-float64: scale">
      <failure type="error" message="`scale` is float64, but what it meets is float32">folded.onnx, node #0 (Mul, output `y`): `scale` is float64, but what it meets is float32; note: float64 is NumPy's default type, and what some constant folders make of a `value_float`; fix (safe): store `scale` as float32</failure>
    </testcase>
  </testsuite>
  <testsuite name="hostile.onnx" tests="5" failures="5" errors="0" skipped="0">
    <testcase classname="hostile.onnx" name="folded-float64: a\n::error::forged\r# #[error]forged %0A">
      <failure type="error" message="`a\n::error::forged\r# #[error]forged %0A` is float64, but what it meets is float32">hostile.onnx, node a\n::error::forged\r# #[error]forged %0A: `a\n::error::forged\r# #[error]forged %0A` is float64, but what it meets is float32; note: float64 is NumPy's default type, and what some constant folders make of a `value_float`; fix (safe): store `a\n::error::forged\r# #[error]forged %0A` as float32</failure>
    </testcase>
    <testcase classname="hostile.onnx" name="folded-float64: &lt;script&gt;alert(1)&lt;/script&gt;&quot;]]&gt;&amp;amp;">
      <failure type="error" message="`&lt;script&gt;alert(1)&lt;/script&gt;&quot;]]&gt;&amp;amp;` is float64, but what it meets is float32">hostile.onnx, node &lt;script&gt;alert(1)&lt;/script&gt;"]]&gt;&amp;amp;: `&lt;script&gt;alert(1)&lt;/script&gt;"]]&gt;&amp;amp;` is float64, but what it meets is float32; note: float64 is NumPy's default type, and what some constant folders make of a `value_float`; fix (safe): store `&lt;script&gt;alert(1)&lt;/script&gt;"]]&gt;&amp;amp;` as float32</failure>
    </testcase>
    <testcase classname="hostile.onnx" name="folded-float64: [link](//x.invalid) | `*b*` _i_ {0} @x">
      <failure type="error" message="`[link](//x.invalid) | `*b*` _i_ {0} @x` is float64, but what it meets is float32">hostile.onnx, node [link](//x.invalid) | `*b*` _i_ {0} @x: `[link](//x.invalid) | `*b*` _i_ {0} @x` is float64, but what it meets is float32; note: float64 is NumPy's default type, and what some constant folders make of a `value_float`; fix (safe): store `[link](//x.invalid) | `*b*` _i_ {0} @x` as float32</failure>
    </testcase>
    <testcase classname="hostile.onnx" name="folded-float64: \x1b[2J\x00\u202e\u2028 naïve">
      <failure type="error" message="`\x1b[2J\x00\u202e\u2028 naïve` is float64, but what it meets is float32">hostile.onnx, node \x1b[2J\x00\u202e\u2028 naïve: `\x1b[2J\x00\u202e\u2028 naïve` is float64, but what it meets is float32; note: float64 is NumPy's default type, and what some constant folders make of a `value_float`; fix (safe): store `\x1b[2J\x00\u202e\u2028 naïve` as float32</failure>
    </testcase>
    <testcase classname="hostile.onnx" name="folded-float64: x&quot;] --&gt; y; direction TB">
      <failure type="error" message="`x&quot;] --&gt; y; direction TB` is float64, but what it meets is float32">hostile.onnx, node x"] --&gt; y; direction TB: `x"] --&gt; y; direction TB` is float64, but what it meets is float32; note: float64 is NumPy's default type, and what some constant folders make of a `value_float`; fix (safe): store `x"] --&gt; y; direction TB` as float32</failure>
    </testcase>
  </testsuite>
  <testsuite name="pointer.onnx" tests="1" failures="0" errors="1" skipped="0">
    <testcase classname="pointer.onnx" name="onnxlint">
      <error message="is a Git LFS pointer, not the content; run `git lfs pull`, or set `lfs: true` on actions/checkout in GitHub Actions; --skip-pointers skips such files" />
    </testcase>
  </testsuite>
  <testsuite name="stale.onnx" tests="1" failures="1" errors="0" skipped="0">
    <testcase classname="stale.onnx" name="stale-annotation: h">
      <failure type="error" message="`h` is declared as float16, but Relu gives float32">stale.onnx, node #0 (Relu, output `h`): `h` is declared as float16, but Relu gives float32; note: fp16 converters such as onnxconverter-common's leave `to`, `dtype` and `value_float` at float32; exporting the model in float16 directly avoids it; fix (safe): declare `h` as float32</failure>
    </testcase>
  </testsuite>
  <testsuite name="unsafe.onnx" tests="1" failures="1" errors="0" skipped="0">
    <testcase classname="unsafe.onnx" name="mixed-types: n">
      <failure type="error" message="`n` is int64, but meets float32 at Add">unsafe.onnx, node #0 (Add, output `y`): `n` is int64, but meets float32 at Add; fix (unsafe): cast `n` to float32; unsafe because: the file does not show whether integers or floats were meant</failure>
    </testcase>
  </testsuite>
  <testsuite name="upcast.onnx" tests="1" failures="1" errors="0" skipped="0">
    <testcase classname="upcast.onnx" name="scalar-upcast: alpha">
      <failure type="warning" message="`x` is cast from float16 to float32 only to meet the scalar `alpha`; 1 node then runs in float32">upcast.onnx, node scale: `x` is cast from float16 to float32 only to meet the scalar `alpha`; 1 node then runs in float32; note: in PyTorch and NumPy a scalar does not widen a tensor; if this Cast is deliberate, list it under `allow`; fix (safe): keep `x` in float16, and convert the scalar</failure>
    </testcase>
  </testsuite>
</testsuites>
