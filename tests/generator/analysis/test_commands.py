import shlex

import pytest
from hypothesis import given
from hypothesis import strategies as st

from generator.analysis.commands import calls_in

TESTS = """\
pytest -q
cd x && python -m pytest tests/
bash -lc 'cd /repo; python3.12 -X dev -m pytest -x 2>&1 | tail -5'
/bin/zsh -lc "FOO=1 .venv/bin/pytest"
["bash", "-lc", "npm test"]
timeout -k 5 120 env -u A CI=1 uv run --with pytest pytest
(cd web; npm run test:unit -- --watch=false)
npm --prefix web t
yarn jest src
npx -y vitest run
pnpm exec mocha
./node_modules/.bin/_mocha test/app.js
node --test
node --require ./setup.js test/app.js
make -C build check
make -j4 unit-tests
cargo +nightly test --lib
go test ./...
./gradlew :core:test
mvn -q verify
python -m unittest discover
coverage run -m pytest
python manage.py test app
python tests/runtests.py auth
python3 /app/test_query.py
sh ./run_tests.sh
bundle exec rspec
for n in 1 2; do pytest; done
if ! pytest; then echo no; fi
out=$(pytest 2>&1); echo "$out"
uv run --project sub --with-requirements r.txt pytest
bash -euo pipefail -c 'pytest'
pytest $(git diff --name-only)
pnpm -F web test
php artisan test
conda run -n env tox -e py""".splitlines()
TESTS += [
    "cat > a.py <<'EOF'\nit's\nEOF\npytest",
    "bash <<EOF\npytest\nEOF",
    "python -m \\\n pytest",
]
NO_TESTS = """\
echo 'now run pytest'
grep -rn pytest setup.cfg
pip install pytest
pytest --version
python -m pytest --collect-only
which pytest
cat tests/test_a.py
ls tests/; # then; pytest
test -f x && echo yes
git commit -m "make test; pytest"
make
npm install jest
cargo build
go vet ./...
python -c "import pytest"
python latest.py
sed -n 1,20p tests/test_a.py
tox -e lint
npm run test:types
npm run build:test
node --check test/app.js
pytest -V
rm test_a.py""".splitlines()
NO_TESTS += ["cat > notes.md <<EOF\npytest -q\nEOF"]


def edits(command):
    return [tuple(edit) for call in calls_in(command) for edit in call.edits]


@pytest.mark.parametrize("command", TESTS + NO_TESTS)
def test_a_run_of_tests_is_found_however_it_is_wrapped(command):
    assert any(call.runs_tests() for call in calls_in(command)) == (command in TESTS)


@pytest.mark.parametrize(
    ("command", "found"),
    [
        ("cat > 'a b.py' << 'EOF'\nx > y\nEOF", [("a b.py", True)]),
        ("cat <<EOF >>a.py\nx\nEOF", [("a.py", False)]),
        ("cat <<EOF | sudo tee a.py\nx\nEOF", [("a.py", True)]),
        ("echo x | tee -a a.py", [("a.py", False)]),
        ("cd s && printf 'x' >a.py 2>/dev/null", [("a.py", True)]),
        ("sed -i.bak 's/a/b/' a.py", [("a.py", False)]),
        ("sed -E -i -e 's/a/b/' a.py b.py", [("a.py", False), ("b.py", False)]),
        ("perl -0pi -e 's/a/b/' a.py", [("a.py", False)]),
        ("apply_patch <<'P'\n*** Begin Patch\n*** Update File: a.py\nP", [("a.py", False)]),
        ("git apply fix.diff", [("", False)]),
        ("python - <<E\nopen('a.py', 'w').write(s)\nE", [("a.py", False)]),
        ("python -c 'Path(p).write_text(s)'", [("", False)]),
        ("str_replace_editor create a.py --file_text x", [("a.py", True)]),
        ("edit 3:4\nx = 1\nend_of_edit", [("", False)]),
        ("pytest > out.txt; pytest | tee log", []),
        ("sed -n 1p a.py; echo 'a > b' >&2; echo x > /dev/null", []),
        ("git apply --check fix.diff; python -c \"open('a.py').read()\"", []),
    ],
)
def test_what_a_command_writes(command, found):
    assert edits(command) == found


@given(st.lists(st.text(min_size=1, max_size=8), max_size=5), st.integers(0, 3))
def test_quoting_is_undone_at_any_depth(arguments, depth):
    command = shlex.join(["program", *arguments])
    for _ in range(depth):
        command = shlex.join(["bash", "-lc", command])
    assert [call.words for call in calls_in(command)] == [["program", *arguments]]


@given(
    st.lists(st.sampled_from([*"'\"\\\n;|&<>()`$ #-", "<<E", "E", "sh", "-c", "env", "timeout"]))
)
def test_broken_shell_is_read_without_inventing_a_test(pieces):
    assert not any(call.runs_tests() for call in calls_in(" ".join(pieces)))
