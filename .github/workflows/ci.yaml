name: CI

on:
  push:
    branches: [main]
  pull_request:
  workflow_call:

permissions:
  contents: read

jobs:
  test:
    runs-on: ubuntu-24.04
    timeout-minutes: 60
    steps:
      - uses: actions/checkout@v4
        with: {persist-credentials: false}
      - uses: mamba-org/setup-micromamba@v2
        with: {init-shell: none}
      - run: rustup toolchain install 1.95 --component clippy,rustfmt && rustup default 1.95
      # The tests on real nodes need root.
      - run: sudo --preserve-env env "PATH=$PATH" "HOME=$HOME" .ci/run
