name: CI

on:
  push:
    branches: [main]
  pull_request:

permissions:
  contents: read

concurrency:
  group: ${{ github.workflow }}-${{ github.ref }}
  cancel-in-progress: true

jobs:
  check:
    runs-on: ubuntu-latest
    timeout-minutes: 90
    # The scripts need root on Debian, and Slurm's nodes a network namespace of their own.
    container:
      image: rust:1.95-bookworm
      options: --privileged
    strategy:
      fail-fast: false
      matrix:
        script: [run, vulkan]
    steps:
      - name: Install pip
        run: apt-get update -qq && apt-get install -y -qq python3-pip python3-venv
      - uses: actions/checkout@v4
        with:
          # The API is compared with that of the last release.
          fetch-depth: 0
      - uses: mamba-org/setup-micromamba@v2
        with:
          init-shell: none
      - name: Run the script
        run: git config --global --add safe.directory "$PWD" && .ci/${{ matrix.script }}
