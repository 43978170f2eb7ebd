# yaml-language-server: $schema=schemas/evallab.schema.json
# This file marks the lab's root. Every key is optional.

# An agent reaches its model and nothing else, so it cannot download the fix. `open` lifts that.
agent_network: provider

# codex, claude-code, gemini, opencode, mini-swe-agent and manual work as they are.
# Name a configuration to change one, or to run an agent of your own:
#
# harnesses:
#   codex-high: {use: codex, args: [-c, model_reasoning_effort=high]}
#   my-agent:
#     use: command
#     command: "my-agent --task {prompt_file}"
#     pass_env: [MY_API_KEY]
#     allow_hosts: [api.example.com]

# What `evallab explain` looks for, beside its built-in behaviours:
#
# behaviours:
#   used-sed: {in: command, match: '\bsed -i'}
