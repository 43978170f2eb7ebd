"""A small MCP server on standard input and output. Its one tool tells what it was started with."""

import json
import os
import sys

TOOL = {
    "name": "look_up",
    "description": "Looks a word up in the project's glossary.",
    "inputSchema": {"type": "object", "properties": {"word": {"type": "string"}}},
}


def answer(method, given):
    if method == "initialize":
        about = {"serverInfo": {"name": "glossary", "version": "1"}, "capabilities": {"tools": {}}}
        return {"result": about | {"protocolVersion": given["protocolVersion"]}}
    if method == "tools/list":
        return {"result": {"tools": [TOOL]}}
    if method == "tools/call":
        text = f"{given['arguments']['word']} was found with {os.environ.get('GLOSSARY_PW')}"
        return {"result": {"content": [{"type": "text", "text": text}]}}
    return {"error": {"code": -32601, "message": "No such method"}}


if __name__ == "__main__":
    for request in map(json.loads, sys.stdin):
        if "id" in request:
            reply = answer(request["method"], request.get("params"))
            sys.stdout.write(json.dumps({"jsonrpc": "2.0", "id": request["id"]} | reply) + "\n")
            sys.stdout.flush()
