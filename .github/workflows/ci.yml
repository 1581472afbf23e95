name: CI

on:
  push:
    branches: [main]
  pull_request:

jobs:
  linux:
    runs-on: ubuntu-24.04
    timeout-minutes: 60
    strategy:
      fail-fast: false
      matrix:
        torch: ["", "2.11.0", newest] # The tested one, the oldest and the newest.
    env:
      TMI_TORCH: ${{ matrix.torch }}
    steps:
      - uses: actions/checkout@v4
      - uses: actions/setup-python@v5
        with:
          python-version: "3.11"
      - run: .ci/run

  # Each path of Metal is a step of its own, so that one failure hides no other.
  macos:
    runs-on: macos-15 # arm64
    timeout-minutes: 120
    strategy:
      fail-fast: false
      matrix:
        validation: ["0", "1"]
    env:
      MTL_DEBUG_LAYER: ${{ matrix.validation }}
    steps:
      - uses: actions/checkout@v4
      - uses: actions/setup-python@v5
        with:
          python-version: "3.11"
      - run: tools/setup test
      - name: Self-test on mps tensors
        if: ${{ !cancelled() }}
        run: .venv/bin/torch-mlir-indexing selftest --path mps
      - name: Self-test through IREE's driver
        if: ${{ !cancelled() }}
        run: .venv/bin/torch-mlir-indexing selftest --path driver
      - name: The cases on mps tensors
        if: ${{ !cancelled() }}
        run: .venv/bin/pytest -q -n auto --long e2e/test_on_a_mac.py -k on_mps_tensors
      - name: The cases through IREE's driver
        if: ${{ !cancelled() }}
        run: .venv/bin/python -m e2e check --target metal --jobs 2
      # A Mac has no Vulkan device, and with CI set that would be a failure.
      - name: All tests
        if: ${{ !cancelled() && matrix.validation == '0' }}
        run: env -u CI tools/test && env -u CI tools/test --sweeps
