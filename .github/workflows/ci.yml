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

  pack:
    name: Build every platform's addon
    runs-on: ubuntu-24.04
    timeout-minutes: 90
    steps:
      - uses: actions/checkout@v5
      - uses: actions/setup-node@v5
        with:
          node-version: 24
          # A release is built from nothing that another run has stored.
          package-manager-cache: false
      - uses: mamba-org/setup-micromamba@v2
        with:
          micromamba-binary-path: /usr/local/bin/micromamba
          init-shell: none
      - run: npm ci
      # Its toolchain sets the oldest glibc and macOS, so no runner's own version matters.
      - run: npm run pack:all -- packed
      - uses: actions/upload-artifact@v4
        with:
          name: tarball
          path: packed/*.tgz
          if-no-files-found: error

  test:
    name: Test ${{ matrix.platform }} on Node ${{ matrix.node }}
    needs: pack
    runs-on: ${{ matrix.runner }}
    timeout-minutes: 60
    strategy:
      fail-fast: false
      # A test may be skipped only if its reason has one of the words in `lacks`.
      matrix:
        include:
          - platform: linux-x64-gnu
            runner: ubuntu-24.04
            node: 24
            lacks: &ubuntu podman,rootless,needs root,docker_host,german,forges
          - { platform: linux-arm64-gnu, runner: ubuntu-24.04-arm, node: 20, lacks: *ubuntu }
          - platform: linux-x64-musl
            runner: ubuntu-24.04
            node: 22
            lacks: &alpine docker,podman,bubblewrap,german,openssl older,forges,chromium
          - { platform: linux-arm64-musl, runner: ubuntu-24.04-arm, node: 24, lacks: *alpine }
          - platform: darwin-arm64
            runner: macos-26
            node: 24
            lacks: &macos linux,docker,podman,bubblewrap,german,openssl older,forges,chromium
          - { platform: darwin-x64, runner: macos-15-intel, node: 20, lacks: *macos }
          - { platform: win32-x64, runner: windows-2025, node: 22, lacks: *macos }
    env:
      SANDCASTLE_TEST_MAY_LACK: ${{ matrix.lacks }}
      IN_ALPINE: ${{ endsWith(matrix.platform, 'musl') }}
    steps:
      - uses: actions/checkout@v5
      - uses: actions/setup-node@v5
        with:
          node-version: ${{ matrix.node }}
      - uses: actions/download-artifact@v5
        with:
          name: tarball
      - name: Take the addon that will be published
        env:
          PLATFORM: ${{ matrix.platform }}
        run: |
          tar -xzf ./*.tgz --strip-components=1 package/dist
          find dist -name '*.node' ! -name "*$PLATFORM*" -delete

      - if: runner.os == 'Linux' && env.IN_ALPINE == 'false'
        name: Install the tests' programs, and let Bubblewrap make namespaces
        run: |
          sudo apt-get update
          sudo apt-get install --yes bubblewrap fish git-crypt tmux zsh
          sudo sysctl kernel.apparmor_restrict_unprivileged_userns=0
      - if: runner.os == 'macOS'
        name: Install the tests' programs
        run: brew install fish git-lfs tmux

      - if: env.IN_ALPINE == 'false'
        run: npm ci
      - if: env.IN_ALPINE == 'false'
        name: Rust tests
        run: rustup update stable --no-self-update && cargo test --locked --no-fail-fast
      - if: ${{ !cancelled() && env.IN_ALPINE == 'false' && runner.os != 'Windows' }}
        name: Node tests
        run: npm run test:node
      # The other tests' agents are shell scripts that take POSIX paths and signals for granted.
      - if: ${{ !cancelled() && runner.os == 'Windows' }}
        name: Node tests that need no POSIX host
        run: node --test __test__/package/portable.test.mjs

      # Not the job's `container`, since actions don't run in Alpine on arm64.
      - if: env.IN_ALPINE == 'true'
        name: Rust tests, in Alpine
        run: |
          docker run --rm --init --env CI --env SANDCASTLE_TEST_MAY_LACK --volume "$PWD:/src" \
            --workdir /src --env RUSTFLAGS=-Ctarget-feature=-crt-static rust:1-alpine sh -ec '
              apk add build-base coreutils git util-linux
              cargo test --locked --no-fail-fast'
      - if: ${{ !cancelled() && env.IN_ALPINE == 'true' }}
        name: Node tests, in Alpine
        env:
          NODE_IMAGE: node:${{ matrix.node }}-alpine
        run: |
          docker run --rm --init --env CI --env SANDCASTLE_TEST_MAY_LACK --volume "$PWD:/src" \
            --workdir /src "$NODE_IMAGE" sh -ec '
              apk add bash coreutils fish git git-lfs jq openssh-keygen openssl perl python3 \
                setpriv tmux util-linux zsh
              npm ci
              npm run test:node'

  publish:
    name: Publish
    if: github.ref_type == 'tag'
    needs: [checks, test]
    runs-on: ubuntu-24.04
    timeout-minutes: 15
    environment: release
    permissions:
      contents: read
      # Trusted publishing: npm exchanges this job's identity for a token, so there is no secret.
      id-token: write
    steps:
      - uses: actions/checkout@v5
      - uses: actions/setup-node@v5
        with:
          # Its npm is 11.5.1 or later, as trusted publishing needs.
          node-version: 24
          package-manager-cache: false
      - uses: actions/download-artifact@v5
        with:
          name: tarball
      - run: node scripts/publish.mjs ./*.tgz
