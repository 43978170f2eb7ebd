"""Secrets are redacted by value and by shape, and nothing else is."""

import json
import os
from base64 import b64encode
from urllib.parse import quote

import pytest
from hypothesis import given
from hypothesis import strategies as st

from runner.records.redaction import Redactor
from tests.support import write_files

PASSWORD = "Tr0ub@dor+horse"
ESCAPED = quote(PASSWORD, safe="")
TOKEN = "k3" + "Jq9" * 6


def base64(text):
    return b64encode(text.encode()).decode()


@pytest.fixture
def set_up(tmp_path, monkeypatch):
    """Gives a redactor on a machine with just these variables, and these files in its home."""

    def redactor(settings):
        variables = {name: text for name, text in settings.items() if name[0] != "."}
        monkeypatch.setattr(os, "environ", variables | {"HOME": str(tmp_path)})
        write_files(tmp_path, {name: settings[name] for name in settings.keys() - variables})
        return Redactor()

    return redactor


@given(st.text(max_size=20), st.text('ab"\\/ é', min_size=8, max_size=14), st.text(max_size=20))
def test_a_known_secret_is_redacted_also_inside_json(before, secret, after):
    redactor = Redactor([secret])
    assert secret not in redactor.text(before + secret + after)
    assert json.dumps(secret)[1:-1] not in redactor.text(json.dumps(before + secret + after))


@pytest.mark.parametrize(
    "text",
    [
        "sk-" + "ant-api03-" + "Ab1" * 20,
        "ghp_" + "aB3" * 12,
        "AIza" + "Sy9" * 12,
        "AKIA" + "Q7" * 8,
    ],
)
def test_a_secret_is_redacted_by_its_shape(text):
    assert Redactor().text(f"key={text};") == "key=[redacted];"


def test_ordinary_code_is_left_alone():
    code = "task-runner-configuration-with-long-name = risk-assessment-2024-final-version\n"
    code += "sk-fading-circle-item-12 http://localhost:8080?email=ann@shop.example\n"
    assert Redactor().text(code) == code


def test_a_stand_in_for_a_password_is_left_in_a_diff(set_up):
    redactor = set_up({"DB_PASSWORD": "password", "POSTGRES_PASSWORD": "postgres"})
    code = 'def login(password, driver="postgresql")'
    assert redactor.secrets(code) == code
    assert redactor.text("DB_PASSWORD=password") == "DB_PASSWORD=[redacted]"


@pytest.mark.parametrize(
    "settings",
    [
        {"PIP_EXTRA_INDEX_URL": f"https://a.invalid:8443/simple https://bob:{ESCAPED}@b.invalid"},
        {"DATABASE_URL": f"postgres://bob:{PASSWORD}@db:5432/shop"},
        {"REDIS_URL": f"redis://:{ESCAPED}@cache"},
        {"JDBC_URL": f"jdbc:postgresql://db/shop?user=bob&password={ESCAPED}&ssl=true"},
        {"UV_FIND_LINKS": f"https://a.invalid/wheels?page=2&api-key={ESCAPED}"},
        {"PIP_FIND_LINKS": f"https://a.invalid/wheels?X-Amz-Signature={ESCAPED}"},
        {"PIP_INDEX_URL": f"https://{ESCAPED}:@a.invalid/simple"},
        {"DSN": f"bob:{PASSWORD}@tcp(db:3306)/shop"},
        {"https_proxy": f"bob:{ESCAPED}@proxy:3128"},
        {"GOPROXY": f"https://a.invalid:443,https://bob:{ESCAPED}@b.invalid,direct"},
        {"YARN_NPM_AUTH_IDENT": f"bob:{PASSWORD}"},
        {".config/pip/pip.conf": f"[global]\nindex-url = https://bob:{ESCAPED}@a.invalid/simple"},
        {".config/uv/uv.toml": f'[[index]]\nurl = "https://bob:{ESCAPED}@a.invalid/simple"'},
        {".config/pypoetry/auth.toml": f'[http-basic.a]\npassword = "{PASSWORD}"'},
        {".pypirc": f"[a]\nusername: bob\npassword: {PASSWORD}\n"},
        {".netrc": f"machine a.invalid login bob password {PASSWORD}\n"},
        {".npmrc": f"//a.invalid/:_password={base64(PASSWORD)}\n"},
        {".npmrc": f'_auth="{base64(f"bob:{PASSWORD}")}"\n'},
        {".yarnrc": f'"//a.invalid/:_authToken" "{PASSWORD}"\n'},
        {".yarnrc.yml": f"npmAuthToken: {PASSWORD}\n"},
        {".cargo/credentials.toml": f'[registries.a]\ntoken = "Bearer {PASSWORD}"\n'},
        {".m2/settings.xml": f"<server><password>{PASSWORD}</password></server>"},
        {".gitconfig": f"[http]\n extraHeader = Authorization: Basic {base64(f'x:{PASSWORD}')}"},
        {".gitconfig": "[include]\n path = .w", ".w": f'[url "https://bob:{ESCAPED}@a.invalid/"]'},
    ],
    ids=lambda settings: next(iter(settings)),
)
def test_a_configured_password_is_redacted_in_every_spelling(set_up, settings):
    redactor = set_up(settings)
    for spelling in (PASSWORD, ESCAPED, ESCAPED.replace("%2B", "%2b"), base64(PASSWORD)):
        assert redactor.secrets(f"a {spelling} b") == "a [redacted] b"
    for user in ("a", "ab", "abc"):
        header = base64(f"{user}:{PASSWORD}")
        assert header[8:-4] not in redactor.secrets(f"Authorization: Basic {header}")


def test_a_token_as_the_users_name_is_redacted_and_a_name_is_not(set_up):
    redactor = set_up(
        {
            "UV_INDEX": f"https://{TOKEN}@a.invalid/simple",
            ".gitconfig": '[url "ssh://git@a.invalid/"]\n[url "https://ann.lee2@a.invalid/"]',
        }
    )
    names = "ssh://git@a.invalid/ https://ann.lee2@a.invalid/"
    assert redactor.secrets(f"{TOKEN} {names}") == f"[redacted] {names}"


def test_a_password_that_is_a_word_is_redacted_only_as_a_login(set_up):
    redactor = set_up(
        {
            "DATABASE_URL": "postgres://shop:development@db/shop",
            "TEST_URL": "postgres://postgres:postgres@localhost/test http://user:pass@proxy",
            ".npmrc": "always-auth=true\n//a.invalid/:_authToken=${NPM_TOKEN}\n# token for work\n",
        }
    )
    assert redactor.secrets("//shop:development@db") == "//shop:[redacted]@db"
    ordinary = (
        "In development, use postgres://postgres:postgres@localhost/test, a token for work, "
        "http://user:pass@example.com, https://jo%40a.com:a%20long%20secret@index.example, "
        f"https://u:{TOKEN}@example.org, https://u:SuperSecret123@db.corp or ${{NPM_TOKEN}}."
    )
    assert redactor.secrets(ordinary) == ordinary


def test_a_log_in_utf16_is_redacted():
    assert Redactor([PASSWORD]).file(f"é {PASSWORD}".encode("utf-16")).decode() == "é [redacted]"


@pytest.mark.parametrize("after", ["", "é", "\ud83d"], ids=ascii)
def test_a_shape_is_found_whatever_follows_it(after):
    assert Redactor().secrets(f"AKIA{'Q7' * 8}{after}") == f"[redacted]{after}"
