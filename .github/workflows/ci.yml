name: CI

on:
  push:
    branches: [main]
  pull_request:
  workflow_call:

permissions:
  contents: read

concurrency:
  group: ci-${{ github.ref }}
  cancel-in-progress: ${{ github.event_name == 'pull_request' }}

defaults:
  run:
    shell: bash

jobs:
  lint:
    runs-on: ubuntu-24.04
    timeout-minutes: 15
    steps:
      - uses: actions/checkout@v5
        with:
          persist-credentials: false
      - run: make lint

  # The steps of .ci/run, for each half of the tests.
  test:
    name: ${{ matrix.target }}
    strategy:
      fail-fast: false
      matrix:
        target: [test, test-slow]
    runs-on: ubuntu-24.04
    timeout-minutes: 60
    container:
      image: debian:12
      # Without an init, a killed orphan stays a zombie and looks alive to the tests.
      options: --init
    steps:
      - uses: actions/checkout@v5
        with:
          persist-credentials: false
      - name: Install what the tests need
        run: |
          bash .ci/install-packages
          make setup PYTHON=/usr/bin/python3
          .venv/bin/python .ci/install_compose.py >>"$GITHUB_PATH"
      - name: Test
        run: make "$TARGET"
        env:
          TARGET: ${{ matrix.target }}
          LOCKSTEP_TEST_NO_SKIPS: "1"
      - name: Play the demo from a wheel
        if: matrix.target == 'test'
        run: bash .ci/check-wheel

  test-containers:
    runs-on: ubuntu-24.04
    timeout-minutes: 45
    steps:
      - uses: actions/checkout@v5
        with:
          persist-credentials: false
      - name: Check that the runner has Docker and kind
        run: |
          docker version
          kind version
      - run: make setup
      - run: make test-containers
        env:
          LOCKSTEP_TEST_NO_SKIPS: "1"
