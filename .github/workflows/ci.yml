name: CI

on:
  push:
    branches: [main]
    tags: ["v*"]
  pull_request:

permissions:
  contents: read

concurrency:
  group: ${{ github.workflow }}-${{ github.ref }}
  cancel-in-progress: ${{ github.event_name == 'pull_request' }}

defaults:
  run:
    shell: bash

jobs:
  checks:
    name: Every check
    runs-on: ubuntu-24.04
    timeout-minutes: 60
    # The checks start container engines of their own, as root on Debian.
    container:
      image: rust:1-bookworm
      options: --privileged --init
      # The engines' storage uses overlayfs, which can't be stacked on the container's own.
      volumes: [/var/tmp]
    steps:
      - uses: actions/checkout@v5
        with:
          fetch-depth: 0
      - uses: actions/setup-node@v5
        with:
          node-version: 20
      - uses: mamba-org/setup-micromamba@v2
        with:
          micromamba-binary-path: /usr/local/bin/micromamba
          init-shell: none
      - name: Install a git that has reftable, ahead of Debian's
        run: |
          micromamba create --yes --prefix /opt/git --override-channels --channel conda-forge 'git>=2.45'
          ln -s /opt/git/bin/git /usr/local/bin/git
      - run: rustup component add clippy rustfmt
      - run: git config --global --add safe.directory '*'
      - run: .ci/run

  build:
    name: Build and test ${{ matrix.target }}
    runs-on: ${{ matrix.runner }}
    timeout-minutes: 60
    # Each target is built and tested on its own kind of machine. The oldest Ubuntu gives the
    # oldest glibc.
    strategy:
      fail-fast: false
      matrix:
        include:
          - { target: x86_64-unknown-linux-gnu, runner: ubuntu-22.04 }
          - { target: aarch64-unknown-linux-gnu, runner: ubuntu-22.04-arm }
          - { target: x86_64-unknown-linux-musl, runner: ubuntu-24.04, alpine: true }
          - { target: aarch64-unknown-linux-musl, runner: ubuntu-24.04-arm, alpine: true }
          - { target: x86_64-apple-darwin, runner: macos-15-intel }
          - { target: aarch64-apple-darwin, runner: macos-15 }
          - target: x86_64-pc-windows-msvc
            runner: windows-2025
            # So that users need no Visual C++ runtime.
            rustflags: -C target-feature=+crt-static
    env:
      TEST: node --test __test__/package/portable.test.mjs
    steps:
      - uses: actions/checkout@v5

      - if: ${{ !matrix.alpine }}
        uses: actions/setup-node@v5
        with:
          node-version: 20
      - if: ${{ !matrix.alpine }}
        name: Build
        env:
          RUSTFLAGS: ${{ matrix.rustflags }}
        run: |
          rustup update stable --no-self-update
          npm ci
          npm run build
      - if: ${{ !matrix.alpine }}
        name: Test on Node 20
        run: $TEST
      - if: ${{ !matrix.alpine }}
        uses: actions/setup-node@v5
        with:
          node-version: 22
      - if: ${{ !matrix.alpine }}
        name: Test on Node 22
        run: $TEST

      # Not the job's `container`, since actions don't run in Alpine on arm64.
      - if: matrix.alpine
        name: Build in Alpine, and test on Node 20 and 22
        run: |
          inside() { docker run --rm --init --volume "$PWD:/src" --workdir /src "$1" sh -ec "$2"; }
          inside rust:1-alpine "apk add build-base nodejs npm; npm ci; npm run build"
          inside node:20-alpine "apk add git; $TEST"
          inside node:22-alpine "apk add git; $TEST"

      - uses: actions/upload-artifact@v4
        with:
          name: ${{ matrix.target }}
          path: dist/*.node
          if-no-files-found: error

  publish:
    name: Publish
    if: github.ref_type == 'tag'
    needs: [checks, build]
    runs-on: ubuntu-24.04
    timeout-minutes: 15
    environment: release
    steps:
      - uses: actions/checkout@v5
      - uses: actions/setup-node@v5
        with:
          node-version: 22
      - name: Check that the tag names this version
        run: test "$GITHUB_REF_NAME" = "v$(node -p 'require("./package.json").version')"
      - run: npm ci
      - uses: actions/download-artifact@v5
        with:
          path: artifacts
      - name: Put each addon in its package, and build the main one with none
        run: |
          npx napi artifacts --output-dir artifacts
          npx tsc
      - name: Publish the platform packages, and then the one that depends on them
        env:
          NPM_TOKEN: ${{ secrets.NPM_TOKEN }}
          NPM_CONFIG_ACCESS: public
        run: |
          registry=$(npm config get registry)
          echo "${registry#*:}:_authToken=\${NPM_TOKEN}" >>~/.npmrc
          npx napi pre-publish --tag-style npm --no-gh-release
          npm publish --ignore-scripts
