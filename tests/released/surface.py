"""Describes the API, the command line, a lab's records and a site, as snapshots."""

import dataclasses
import enum
import inspect
import json
import re
import sys
import typing
from functools import cached_property
from importlib.metadata import distribution

import typer.main
from pydantic import BaseModel

import evallab.api
from evallab.cli import app
from tests.released.stored import IN_ORDER, REQUIRES, columns, files_in, shape
from tests.support import CHECKOUT

PACKAGES = ("evallab", "generator", "runner")


def is_ours(thing):
    return inspect.isclass(thing) and thing.__module__.split(".")[0] in PACKAGES


def hints(thing):
    """Annotations, those too that name a class imported only for type checking."""
    modules = [m for name, m in list(sys.modules.items()) if name.split(".")[0] in PACKAGES]
    known = {c.__name__: c for module in modules for c in vars(module).values() if is_ours(c)}
    return typing.get_type_hints(thing, localns=known | vars(sys.modules[thing.__module__]))


def mentions(label, annotation, reached):
    """The literal values and the classes of ours in an annotation. The classes join `reached`."""
    if typing.get_origin(annotation) is typing.Literal:
        yield from (f"{label} may be {value!r}" for value in typing.get_args(annotation))
    elif is_ours(annotation):
        reached.append(annotation)
        yield f"{label} holds {annotation.__name__}"
    else:
        for inner in annotation if isinstance(annotation, list) else typing.get_args(annotation):
            yield from mentions(label, inner, reached)


def shown(default):
    return f"{type(default).__name__}()" if is_ours(type(default)) else repr(default)


def signature_facts(function, annotations, reached, factories=()):
    parameters = [p for p in inspect.signature(function).parameters.values() if p.name != "self"]
    for place, p in enumerate(parameters, 1):
        at = "" if p.kind is p.KEYWORD_ONLY else f", at {place}"
        yield f"{p.name} is {p.kind.description}{at}"
        if p.default is not p.empty:
            default = factories[p.name]() if p.name in factories else p.default
            yield f"{p.name} defaults to {shown(default)}"
        elif p.kind not in (p.VAR_POSITIONAL, p.VAR_KEYWORD):
            yield REQUIRES + p.name
    for name, annotation in annotations.items():
        yield from mentions(name, annotation, reached)


def constructor_facts(cls, reached):
    if issubclass(cls, BaseModel):
        fields = cls.model_fields
        yield from ("is a pydantic model", IN_ORDER + " ".join(fields))
        factories = {name: f.default_factory for name, f in fields.items() if f.default_factory}
        annotations = {name: field.annotation for name, field in fields.items()}
        yield from signature_facts(cls, annotations, reached, factories)
    elif dataclasses.is_dataclass(cls):
        yield "is a dataclass"
        factories = {f.name: f.default_factory for f in dataclasses.fields(cls)}
        factories = {name: make for name, make in factories.items() if callable(make)}
        yield from signature_facts(cls, hints(cls), reached, factories)
    elif typing.Protocol in cls.__bases__:
        members = [name for name in [*hints(cls), *vars(cls)] if not name.startswith("_")]
        yield from (fact + name for name in members for fact in ("has ", REQUIRES))
        if cls._is_runtime_protocol:
            yield "works with isinstance"
    elif inspect.isfunction(cls.__init__):
        yield from signature_facts(cls, hints(cls.__init__), reached)


def member_facts(cls, name, reached):
    member = inspect.getattr_static(cls, name)
    if isinstance(member, property | cached_property):
        getter = member.fget if isinstance(member, property) else member.func
        return {"is an attribute", *mentions("it", hints(getter).get("return"), reached)}
    if inspect.isroutine(function := getattr(cls, name)):
        kind = "is a method" if inspect.isfunction(member) else "is called on the class"
        return {kind, *signature_facts(function, hints(function), reached)}
    return {"is an attribute", f"is {shown(member)}"}


def api():
    """Every export, and every class that their annotations lead to, without module paths."""
    exports = {name: getattr(evallab.api, name) for name in evallab.api.__all__}
    found = {"evallab.api": {f"exports {name}" for name in exports}}
    reached = list(filter(is_ours, exports.values()))
    for name, function in exports.items():
        if inspect.isfunction(function):
            found[name] = set(signature_facts(function, hints(function), reached))
    classes = []
    for cls in reached:  # The list grows.
        if cls in classes:
            continue
        classes.append(cls)
        found.setdefault(cls.__name__, set()).update(constructor_facts(cls, reached))
        names = {name for base in filter(is_ours, cls.__mro__) for name in vars(base)}
        names -= {"model_config", *getattr(cls, "__dataclass_fields__", ())}
        for name in sorted(name for name in names if not name.startswith("_")):
            found[f"{cls.__name__}.{name}"] = member_facts(cls, name, reached)
    for cls in classes:
        bases = [base for base in cls.__mro__[1:] if base in [*classes, Exception]]
        found[cls.__name__] |= {f"is a kind of {base.__name__}" for base in bases}
    return found


def parameter_facts(parameter):
    yield from (f"is spelt {name}" for name in parameter.opts if name.startswith("-"))
    yield "takes no value" if getattr(parameter, "is_flag", False) else "takes a value"
    if parameter.multiple or parameter.nargs == -1:
        yield "is repeatable"
    if not parameter.required:
        yield f"defaults to {json.dumps(parameter.default)}"
    for limit in ("min", "max"):
        if getattr(parameter, limit) is not None:
            yield f"{REQUIRES}{limit} {getattr(parameter, limit)}"
    kind = parameter.type_descriptor.validation_annotation
    if isinstance(kind, enum.EnumType) or typing.get_origin(kind) is typing.Literal:
        yield REQUIRES + "one of its choices"
        yield from (f"may be {choice}" for choice in typing.get_args(kind) or kind)
        if not parameter.type_descriptor.parameter_info.case_sensitive:
            yield "takes any letter case"
    elif kind in (int, float):
        yield f"{REQUIRES}{kind.__name__}"


def commands(command=None, name="evallab"):
    command = command or typer.main.get_command(app)
    found = {name: set()}
    arguments = [p for p in command.params if p.param_type_name == "argument"]
    for p in command.params:
        label = f"argument {arguments.index(p) + 1}" if p in arguments else max(p.opts, key=len)
        found[f"{name} {label}"] = set(parameter_facts(p))
        found[name] |= {REQUIRES + label} if p.required else set()
    for word, child in getattr(command, "commands", {}).items():
        found |= commands(child, f"{name} {word}")
    return found


def entry_points():
    found = {}
    for point in distribution("agent-eval-lab").entry_points:
        loaded = point.load()
        facts = found[f"{point.group} {point.name}"] = {f"is {point.value}"}
        if point.group == "evallab.harnesses":  # Where an adapter lives is not public.
            optional = (evallab.api.Rehearsable, evallab.api.Remembering, evallab.api.Resumable)
            facts.clear()
            facts |= {f"is {kind.__name__}" for kind in optional if isinstance(loaded(), kind)}
            facts.add(f"starts {loaded().program}")
        elif point.group == "mkdocs.plugins":
            (plugin := loaded()).load_config({})
            facts |= {f"{name} defaults to {value!r}" for name, value in plugin.config.items()}
    return found


def records(root):
    """Each bundle's fingerprints and each trial's standing, as the API reads them."""
    lab = evallab.api.Lab.find(root)
    bundles = evallab.api.load_catalog(lab).checked().bundles
    found = {
        name: {f"task {b.task_fingerprint}", f"grader {b.grader_fingerprint}"}
        for name, b in bundles.items()
    }
    for trial in evallab.api.load_runs(lab).checked():
        result = trial.result
        found[f"{result.task}/{trial.id}"] = {
            f"{result.kind} of {result.harness}, {result.ending}, {trial.outcome}",
            f"standing {trial.standing(bundles.get(result.task))}",
            f"excluded as {trial.excluded and trial.excluded.reason}",
            f"reviewed as {trial.review and trial.review.label}",
            f"flags {[flag.kind for flag in result.flags]}",
            f"transcript {[event.type for event in trial.transcript()]}",
        }
    return found


def site(folder):
    """Every address but the theme's, with a page's anchors and a data file's keys."""
    found = {}
    for name, content in files_in(folder).items():
        if name.startswith(("assets/", "search/", "sitemap.")):
            continue
        found[name] = set()
        if name.endswith(".html"):
            headings = re.findall(r'<h[1-6]\b[^>]* id="([^"]+)"', content.decode())
            places = re.findall(r' id="((?:step|line)-[0-9]+)"', content.decode())
            found[name] = {f"#{anchor}" for anchor in headings + places}
        elif name.endswith(".json"):
            found[name] = shape(json.loads(content))
        elif name.endswith(".csv"):
            found[name] = columns(folder / name)
    return found


def manual():
    pages = (CHECKOUT / "site_src/docs").rglob("*.md")
    return {"site_src": {page.relative_to(CHECKOUT / "site_src").as_posix() for page in pages}}
