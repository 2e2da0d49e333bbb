name: CI

on:
  push:
    branches: [main]
  pull_request:
  workflow_dispatch:

permissions:
  contents: read

concurrency:
  group: ${{ github.workflow }}-${{ github.ref }}
  cancel-in-progress: ${{ github.event_name == 'pull_request' }}

defaults:
  run:
    shell: bash # PowerShell would go on after a command that fails

jobs:
  check:
    strategy:
      fail-fast: false
      matrix:
        os: [ubuntu-latest, macos-latest, windows-latest]
    runs-on: ${{ matrix.os }}
    timeout-minutes: 60
    steps:
      - uses: actions/checkout@v7
        with:
          persist-credentials: false

      - uses: actions/setup-python@v7
        with:
          python-version-file: .python-version
          cache: pip
          cache-dependency-path: pyproject.toml

      # Only on Linux does PyPI's torch bring CUDA with it.
      - name: Install PyTorch for the CPU
        if: runner.os == 'Linux'
        run: python -m pip install torch torchvision --index-url https://download.pytorch.org/whl/cpu

      - name: Install Regraft
        id: install
        run: python -m pip install --editable ".[dev]"

      # The page tests skip themselves without a browser. They do so on macOS and Windows.
      - name: Check that there is a browser
        if: runner.os == 'Linux'
        run: command -v chromium || command -v google-chrome

      - name: Lint
        env:
          PYTHONUTF8: "1" # for the linters' output only; the tests use the system's encoding
        run: |
          ruff check .
          ruff format --check .
          mypy
          lint-imports

      # The log lists skipped tests, such as those whose weights could not be downloaded.
      - name: Test
        if: ${{ !cancelled() && steps.install.outcome == 'success' }}
        env:
          OMP_NUM_THREADS: "1"
        run: pytest --numprocesses 2 -r fEs
