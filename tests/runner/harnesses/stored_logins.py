"""Dummy logins, each where its CLI keeps a real one, with an access token that has expired."""

import json

from tests.runner.harnesses.provider import jwt
from tests.support import write_files

REFRESH = "dummy-refresh-0"


def log_in(name, home):
    """Returns the login's file."""
    expired = jwt("dummy-expired", -60)
    plan = {"scopes": ["user:inference", "user:profile"], "subscriptionType": "pro"}
    tokens = {"id_token": expired, "access_token": expired, "refresh_token": REFRESH}
    path, content = {
        "codex": (
            ".codex/auth.json",
            {
                "auth_mode": "chatgpt",
                "tokens": tokens | {"account_id": "account"},
                "last_refresh": "2020-01-01T00:00:00Z",
            },
        ),
        "claude-code": (
            ".claude/.credentials.json",
            {
                "claudeAiOauth": plan
                | {"accessToken": expired, "refreshToken": REFRESH, "expiresAt": 1000}
            },
        ),
        "gemini": (".gemini/oauth_creds.json", tokens | {"expiry_date": 1000}),
        "opencode": (
            ".local/share/opencode/auth.json",
            {"openai": {"type": "oauth", "access": expired, "refresh": REFRESH, "expires": 1000}},
        ),
    }[name]
    write_files(home, {path: json.dumps(content)})
    return home / path
