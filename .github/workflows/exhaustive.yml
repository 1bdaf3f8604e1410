name: Every test

# A commit's own run takes a sample of the cases (tests/sampling.py). This one leaves none out.
on:
  schedule:
    - cron: "17 3 * * *"
  workflow_dispatch:

permissions:
  contents: read

jobs:
  linux:
    name: Every case that needs no GPU
    runs-on: ubuntu-24.04
    # Debian 12, on which .ci/run installs what it needs.
    container: python:3.11-bookworm
    timeout-minutes: 240
    env:
      CUBEC_TEST_EXHAUSTIVE: "1"
    steps:
      - uses: actions/checkout@v4
      - name: Install later Pythons, for the tests of installation
        run: pip install -q uv && uv python install 3.13 3.15
      - uses: mamba-org/setup-micromamba@v2
        with:
          init-shell: none
      - run: .ci/run
