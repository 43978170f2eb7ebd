#!/bin/sh
# Installs Harbor, whose own models check our exports, into .tools/. Does nothing if it is there.
set -eu

pins=$(cd "$(dirname "$0")" && pwd)/requirements.txt
tools=$(cd "$(dirname "$0")/../../.." && pwd)/.tools
if cmp -s "$pins" "$tools/harbor/requirements.txt" && "$tools/bin/harbor-python" -c "" 2>/dev/null; then
  exit 0
fi

newer_python() {
  for python in python3 python3.12 python3.13 python3.14 \
    "${PYENV_ROOT:-$HOME/.pyenv}"/versions/3.1[2-9]*/bin/python3 \
    "${RUNNER_TOOL_CACHE:-/opt/hostedtoolcache}"/Python/3.1[2-9]*/*/bin/python3 \
    "$(uv python find '>=3.12' 2>/dev/null || true)"; do
    if "$python" -c 'import ensurepip, sys; sys.exit(sys.version_info < (3, 12))' 2>/dev/null; then
      echo "$python"
      return
    fi
  done
  return 1
}

if ! python=$(newer_python); then
  echo "Harbor needs Python 3.12 or later, and none is on PATH or known to pyenv or uv." >&2
  echo "Its conformance tests will be skipped, and fail in CI. Try: uv python install 3.12" >&2
  [ -z "${CI:-}" ] || exit 1
  exit 0
fi

"$python" -m venv --clear "$tools/harbor"
"$tools/harbor/bin/python" -m pip install --quiet --disable-pip-version-check \
  --no-deps --no-compile --requirement "$pins"
mkdir -p "$tools/bin"
# A link would lose the environment, which Python finds from the path that it was started by.
cat >"$tools/bin/harbor-python" <<'SCRIPT'
#!/bin/sh
exec "$(dirname "$0")/../harbor/bin/python" -I "$@"
SCRIPT
chmod +x "$tools/bin/harbor-python"
cp "$pins" "$tools/harbor/requirements.txt"
