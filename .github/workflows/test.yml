---
name: Test

"on":
  pull_request:
  push:
    branches: [main]
  schedule:
    - cron: "17 2 * * *"
  workflow_dispatch:

permissions:
  contents: read

concurrency:
  # With the event in it, a push does not cancel the nightly run.
  group: ${{ github.workflow }}-${{ github.event_name }}-${{ github.ref }}
  cancel-in-progress: true

jobs:
  test:
    if: github.event_name == 'pull_request' || github.event_name == 'push'
    runs-on: ubuntu-24.04
    timeout-minutes: 90
    steps:
      - uses: actions/checkout@v5
        with:
          fetch-depth: 0  # the tests compare with released commits
          persist-credentials: false

      - name: Run the linters, the tests and the scenarios
        run: sudo make test

  test-all:
    if: github.event_name == 'schedule' || github.event_name == 'workflow_dispatch'
    runs-on: ubuntu-24.04
    timeout-minutes: 360  # the caches are cold, and the CUDA build alone takes over an hour
    steps:
      - uses: actions/checkout@v5
        with:
          fetch-depth: 0
          persist-credentials: false

      - uses: mamba-org/setup-micromamba@v2
        with:
          micromamba-binary-path: ${{ runner.temp }}/bin/micromamba
          init-shell: none

      - name: Put micromamba on the PATH that sudo uses
        run: sudo install "$RUNNER_TEMP/bin/micromamba" /usr/local/bin/micromamba

      - name: Run everything, with the slow tests and scenarios
        run: sudo make test-all
