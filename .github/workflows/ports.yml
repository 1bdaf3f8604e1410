name: Windows and Arm

on:
  push:
    branches: [main]
  pull_request:
  workflow_dispatch:

permissions:
  contents: read

defaults:
  run:
    shell: bash

jobs:
  cpu:
    name: The CPU on ${{ matrix.runner }}
    runs-on: ${{ matrix.runner }}
    timeout-minutes: 60
    strategy:
      fail-fast: false
      matrix:
        runner: [windows-2025, ubuntu-24.04-arm]
    steps:
      # The stored samples must keep their bytes.
      - run: git config --global core.autocrlf false
      - uses: actions/checkout@v4
      - uses: actions/setup-python@v5
        with:
          python-version: "3.12"
      - run: pip install ".[test]"
      - run: cubec devices
      - name: Compile for every target
        run: |
          for target in mlir llvm asm obj ptx cubin msl spvasm spirv; do
            cubec compile examples/softmax.cube --target "$target" -o "$RUNNER_TEMP/softmax.$target"
          done
      - run: cubec selftest --device cpu
        if: ${{ !cancelled() }}
      - run: cubec selftest --device interp --only control
        if: ${{ !cancelled() }}
      - name: Test the thread pool, Ctrl-C, the linker and the exit status
        if: ${{ !cancelled() }}
        run: >-
          pytest tests/runtime/test_pool.py tests/runtime/test_interrupts.py tests/runtime/test_faults.py
          tests/runtime/test_fault_owners.py tests/codegen/cpu/test_polls.py tests/codegen/mlir/test_llvm_workers.py
