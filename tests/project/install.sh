#!/bin/sh
# Puts actionlint in .tools/bin, by whichever installer this machine has. Does nothing if it is there.
set -eu

version=1.7.12
tools=$(cd "$(dirname "$0")/../.." && pwd)/.tools
has() { command -v "$1" >/dev/null 2>&1; }
mkdir -p "$tools/bin"

if [ -x "$tools/bin/actionlint" ] || has actionlint; then
  exit 0
elif has micromamba; then
  micromamba create --yes --quiet --prefix "$tools/actionlint" --channel conda-forge "actionlint=$version"
  ln -sf ../actionlint/bin/actionlint "$tools/bin/actionlint"
elif has go; then
  GOBIN=$tools/bin go install "github.com/rhysd/actionlint/cmd/actionlint@v$version"
else
  echo "actionlint needs micromamba or go, or install it yourself. Its test is skipped, but fails in CI." >&2
fi
