"""What of an MCP file is kept and hashed."""

import json

import pytest

from runner.harnesses.protocol import McpServer
from runner.mcp_file import Masker

SECRET = "Zebra1horse"


def masked(args=(), env=None):
    masker = Masker()
    kept = json.loads(masker.file([McpServer("a", "npx", args, env or {}, None, {})]))
    return kept["mcpServers"]["a"], masker.secrets


@pytest.mark.parametrize(
    "args",
    [
        ['{"apiKey": "§"}'],
        ['--config={"region": "eu", "maxTokens": 5, "db": {"token": ["§"]}}'],
        ['{"headers": {"X-Id": "§"}, "env": {"ODD": "§"}, "args": ["--key", "§"]}'],
        ["{'apiKey': '§', 'region': 'eu'}"],
        ["Server=db;User Id=sa;Password=§;"],
        ["Server=db;Pwd={§};Database=app"],
        ["host=db user=u password=§ dbname=app"],
        ["host=db password = '§' dbname=app"],
        ["jdbc:sqlserver://db:1433;user=sa;password=§"],
        ["--api-key §"],
        ["-c", "serve --max-tokens 5 --api-key § -p § --all"],
        ["serve", "-p", "§"],
        ["-y", "-p", "pkg", "serve", "-p", "§"],
        ["--header=X-Id: §"],
        ["--token=§", "--tokens", "§", "--env=ODD=§"],
    ],
)
def test_a_secret_inside_an_argument_goes_and_the_settings_beside_it_stay(args):
    kept, secrets = masked([arg.replace("§", SECRET) for arg in args])
    assert kept["args"] == [arg.replace("§", "[not kept]") for arg in args]
    assert SECRET in secrets


@pytest.mark.parametrize(
    ("text", "expected"),
    [
        ("root:§@tcp(db:3306)/app", "[not kept]@tcp(db:3306)/app"),
        ("root:§@db", "[not kept]@db"),
        ("postgresql://u:Ab3/§@db/x", "postgresql://[not kept]@db/x"),
        ("jdbc:mysql://u:12/a@§@db/x", "jdbc:mysql://[not kept]@db/x"),
        ("Password=a b;§;Server=db", "Password=[not kept];Server=db"),
    ],
)
def test_a_login_goes_from_an_argument_and_from_a_setting_in_env(text, expected):
    text = text.replace("§", SECRET)
    kept, _ = masked([text], {"DB_HOST": text})
    assert (kept["args"], kept["env"]) == ([expected], {"DB_HOST": expected})


def test_plain_settings_are_kept():
    args = ["-y", "-p", "pkg@1.2", "-p", "other", "serve", "-p", "8080", "-p", "127.0.0.1:80:80"]
    args += ["--max-tokens", "1000", "--token-limit=8000", "--auth-mode", "oauth", "--no-auth", "x"]
    args += ["--tokenizer", "bpe", "--sort-key", "name", '{"max_tokens":1000}', "-u", "server.py"]
    args += ["git+https://example.com:8443/a/b@v1", "npm:pkg@1", "image:1@sha256:ab", "-p", "."]
    args += ["https://auth.example.com:8080/mcp", "npx -p pkg serve --max-tokens 5", "pwd=${PW}"]
    env = {"MAX_TOKENS": "128000", "RETRIES": "20", "AUTH_MODE": "oauth", "USE_AUTH": "true"}
    assert masked(args, env) == ({"command": "npx", "args": args, "env": env}, [])
    assert masked(["--pin", "1234"], {"TOKEN": "5678"})[1] == ["1234", "5678"]
