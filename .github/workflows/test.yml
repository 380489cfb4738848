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
      - run: make lint
      - name: Test on headless lavapipe, which make installs
        run: make test
      - name: Install the naga that wgpu has built in
        run: cargo install naga-cli --version '^29' --locked
      - name: Translate the shaders to Metal and HLSL
        run: make shaders
