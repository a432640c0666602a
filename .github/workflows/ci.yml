name: CI

on:
  push:
    branches: [main]
  pull_request:

permissions:
  contents: read

jobs:
  check:
    strategy:
      matrix:
        target: [test, test-long]
    runs-on: ubuntu-latest
    # `.ci/run` installs Debian packages as root. Ubuntu has Chromium only as a snap.
    container: python:3.15-bookworm
    timeout-minutes: 30
    steps:
      - uses: actions/checkout@v5
      - uses: actions/setup-node@v5
        with: {node-version: 26}
      - run: bash .ci/run ${{ matrix.target }}
