name: CI

on:
  push:
    branches: [main]
  pull_request:

permissions:
  contents: read

jobs:
  ci:
    runs-on: ubuntu-24.04
    timeout-minutes: 60
    steps:
      - uses: actions/checkout@v5
        with:
          persist-credentials: false
      - uses: actions/setup-python@v6
        with:
          # The last one is `python3`.
          python-version: |
            3.13
            3.12
            3.11
      - uses: mamba-org/setup-micromamba@v2
        with:
          init-shell: none
      - name: Allow the user namespace that .ci/loopback-only makes
        run: sudo sysctl -w kernel.apparmor_restrict_unprivileged_userns=0
      - run: .ci/run
