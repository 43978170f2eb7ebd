import json
from pathlib import Path

from evallab.api import Event, Launch, Login, Reading, Step, Usage

ENDINGS = {401: "login_failed", 429: "rate_limited", 500: "provider_error"}


class Acme:
    program = "acme"
    install = "pipx install acme-agent"

    def launch(self, job):
        argv = [job.executable, *(["--model", job.model] if job.model else []), *job.args]
        key = job.user_environment.get("ACME_KEY", "")
        environment = {"ACME_HOME": str(job.home), "ACME_KEY": key}
        if job.scripted_url:
            environment |= {"ACME_URL": job.scripted_url, "ACME_KEY": "dummy"}
        return Launch(argv, environment, stdin=job.prompt_file, secrets=[key] if key else [])

    def read(self, output):
        reading = Reading()
        with output.events.open(encoding="utf-8", errors="replace") as lines:
            for line in lines:
                match parsed(line):
                    case {"ran": str(text), "output": str(printed), "status": int(code)}:
                        event = Event(type="command", text=text, output=printed, exit_code=code)
                        reading.events.append(event)
                    case {"said": str(text)}:
                        reading.events.append(Event(type="message", text=text))
                    case {"model": str(model), "tokens": [int(prompt), int(cached), int(written)]}:
                        reading.model = model
                        reading.usage = Usage(
                            input=prompt - cached, cache_read=cached, output=written
                        )
                    case {"http_error": int(status)}:
                        reading.ending = ENDINGS.get(status, "finished")
                        reading.error = f"HTTP {status}"
                    case _:
                        reading.events.append(Event(type="other", text=line))
        return reading

    def login(self, environment):
        if environment.get("ACME_KEY"):
            return Login("api_key", "ACME_KEY")
        return Login("none", "Set ACME_KEY.")

    def private_paths(self, environment):
        return [Path(environment["HOME"], ".acme")]

    def version(self, run):
        return run(["--version"]).strip()

    def shell_step(self, command):
        return Step(tool="shell", input={"command": command})

    def last_step(self, message):
        return Step(text=message)


def parsed(line):
    try:
        return json.loads(line)
    except ValueError:
        return None
