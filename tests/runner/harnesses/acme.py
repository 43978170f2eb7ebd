#!/usr/bin/env python3
"""The agent CLI that the manual's example adapter is written for."""

import json
import os
import subprocess
import sys
from urllib.error import HTTPError
from urllib.request import ProxyHandler, build_opener


def ask(prompt):
    body = json.dumps({"model": "acme-1", "tools": ["shell"], "messages": [prompt]}).encode()
    url = f"{os.environ['ACME_URL']}/v1/chat/completions"
    with build_opener(ProxyHandler({})).open(url, body) as response:
        return json.load(response)


def work(prompt):
    tokens = [0, 0, 0]
    while True:
        reply = ask(prompt)
        usage, message = reply["usage"], reply["choices"][0]["message"]
        tokens[0] += usage["prompt_tokens"]
        tokens[1] += usage["prompt_tokens_details"]["cached_tokens"]
        tokens[2] += usage["completion_tokens"]
        if "tool_calls" not in message:
            yield {"said": message["content"]}
            yield {"model": reply["model"], "tokens": tokens}
            return
        command = json.loads(message["tool_calls"][0]["function"]["arguments"])["command"]
        done = subprocess.run(command, shell=True, capture_output=True, text=True)
        yield {"ran": command, "output": done.stdout, "status": done.returncode}


if "--version" in sys.argv:
    print("1.2.3")
else:
    try:
        for event in work(sys.stdin.read()):
            print(json.dumps(event))
    except HTTPError as error:
        print(json.dumps({"http_error": error.code}))
