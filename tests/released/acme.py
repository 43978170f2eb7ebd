#!/usr/bin/env python3
"""A stand-in for the agent CLI that the manual's example adapter is written for.

In a rehearsal it talks to the scripted model. Otherwise its key says what it does.
"""

import json
import os
import subprocess
import sys
from urllib.request import ProxyHandler, build_opener


def run(command):
    done = subprocess.run(command, shell=True, capture_output=True, text=True)
    print(json.dumps({"ran": command, "output": done.stdout, "status": done.returncode}))


def rehearse(url):
    body = json.dumps({"model": "acme-1", "tools": ["shell"], "messages": [sys.stdin.read()]})
    while True:
        with build_opener(ProxyHandler({})).open(url, body.encode()) as response:
            message = json.load(response)["choices"][0]["message"]
        if "tool_calls" not in message:
            return message["content"]
        run(json.loads(message["tool_calls"][0]["function"]["arguments"])["command"])


if "--version" in sys.argv:
    print("1.2.3")
elif "ACME_URL" in os.environ:
    print(json.dumps({"said": rehearse(os.environ["ACME_URL"] + "/v1/chat/completions")}))
elif os.environ["ACME_KEY"].startswith("http-error-"):
    print(json.dumps({"http_error": int(os.environ["ACME_KEY"][-3:])}))
else:
    run("echo 'add = lambda a, b: a + b' > calc.py")
    print(json.dumps({"model": sys.argv[-1], "tokens": [30, 10, 5]}))
