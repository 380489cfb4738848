name: Test

on:
  push:
    branches: [main]
  pull_request:

permissions:
  contents: read

jobs:
  lavapipe:
    runs-on: ubuntu-24.04
    timeout-minutes: 60
    steps:
      - uses: actions/checkout@v4
      - uses: actions/setup-python@v5
        with:
          python-version: "3.12"
      - run: make lint docs
      - name: Test on headless lavapipe, which make installs
        run: make test
      - name: Install the naga that wgpu has built in
        run: cargo install naga-cli --version '^29' --locked
      - name: Translate the shaders to Metal and HLSL
        run: make shaders

  published:
    runs-on: ubuntu-24.04
    timeout-minutes: 30
    steps:
      - uses: actions/checkout@v4
      - uses: actions/setup-python@v5
        with:
          python-version: "3.12"
      - name: Run TotalSegmentator's published weights
        run: make test-published

  # Its runners have a software Direct3D adapter, and FXC.
  windows:
    runs-on: windows-2025
    timeout-minutes: 120
    steps: &without-make
      - uses: actions/checkout@v4
      - uses: actions/setup-python@v5
        with:
          python-version: "3.12"
      - run: python -m pip install ".[dev]"
      - run: wgpu-ops check
      - run: python -m pytest -q -rs -n auto
        if: ${{ !cancelled() }}

  # Its runners have a virtual Metal adapter.
  macos:
    runs-on: macos-15
    timeout-minutes: 120
    steps: *without-make
