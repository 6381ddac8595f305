"""Describes driftsync's public surface, and finds what a later one breaks.

``python -m tests.release.surface`` writes the installed version's ``surface.json``. It maps each
public name, member, flag and setting to the facts that a user's code can depend on. Everything is
reached through public paths, so private modules and classes are free to move.
"""

import ast
import dataclasses
import importlib
import inspect
import json
import re
import textwrap
from functools import cache, cached_property
from inspect import Parameter

import click
import dask.config
import gymnasium as gym

from tests.release import HERE, folder_of_installed_release
from tests.release.command import entry_point

PACKAGES = ("protocol", "pubsub", "workers", "workers.examples", "coordinator")
#: Only driftsync makes these, so their constructors are private.
_NOT_CONSTRUCTED = ("Learner", "Policy", "Run", "load_run()", "to_sb3()")
_SPECIAL_METHODS = (
    *("__call__", "__len__", "__bool__", "__getitem__", "__iter__", "__next__"),
    *("__enter__", "__exit__", "__await__", "__aenter__", "__aexit__", "__aiter__", "__anext__"),
)
_INCIDENTAL_BASES = ("object", "ABC", "Generic", "Protocol")
_POSITIONAL = (Parameter.POSITIONAL_ONLY, Parameter.POSITIONAL_OR_KEYWORD)
_VARIADIC = (Parameter.VAR_POSITIONAL, Parameter.VAR_KEYWORD)


def describe(inherited=False):
    """The surface. With ``inherited``, also what classes get from other libraries.

    A release is stored without that, since it varies with those libraries' versions. The current
    code is described with it, so that a class may drop a method that its base provides.
    """
    return _library(inherited) | _commands(entry_point()) | _registrations() | _run_settings()


def breaks(released, current):
    """A line for each way in which code written for ``released`` would fail on ``current``."""
    found = []
    for name, facts in released.items():
        if name not in current:
            found.append(f"{name} is gone")
            continue
        for fact, was in facts.items():
            now = current[name].get(fact)
            if now is None and fact != "choices":
                found.append(f"{name}: no longer has its {fact}, {was!r}")
            elif not _COMPATIBLE.get(fact, _same)(was, now):
                found.append(f"{name}: {fact} was {was!r} and is {now!r}")
    return found


# The library


def _library(inherited):
    from driftsync.coordinator import DaskVectorEnv, load_run

    things = {}
    for name in PACKAGES:
        package = importlib.import_module(f"driftsync.{name}")
        things |= {f"{name}.{one}": getattr(package, one) for one in package.__all__}
    things["coordinator.load_run()"] = type(load_run(HERE.parent / "formats/version_1/run"))
    with DaskVectorEnv.from_id("CartPole-v1", 1, backend="inline") as envs:
        things["coordinator.DaskVectorEnv.to_sb3()"] = type(envs.to_sb3())
    public = [thing for name, thing in things.items() if not name.endswith("()")]
    surface = {}
    for name, thing in things.items():
        if isinstance(thing, type):
            surface |= describe_class(name, thing, public, inherited)
        elif callable(thing):
            surface[name] = {"signature": signature(thing)}
        else:
            surface[name] = {"keys": list(thing)} if isinstance(thing, dict) else {}
    return surface


def describe_class(name, kind, public=(), inherited=False):
    package = kind.__module__.partition(".")[0]
    own = [base for base in kind.__mro__ if base.__module__.partition(".")[0] == package]
    bases = [
        base.__name__
        for base in kind.__mro__[1:]
        if inherited
        or base in public
        or base.__module__ == "builtins"
        or (base not in own and any(base in one.__bases__ for one in own))
    ]
    members = {member for base in (kind.__mro__ if inherited else own) for member in vars(base)}
    members.update(member for base in own for member in _instance_attributes(base))
    attributes, methods = [], {}
    for member in sorted(members):
        if member.startswith("_") and member not in _SPECIAL_METHODS:
            continue
        if method := _method(kind, member):
            # scikit-learn generates these methods inside each estimator's class.
            if inherited or not re.fullmatch(r"set_\w+_request", member):
                methods[f"{name}.{member}"] = method
        else:
            attributes.append(member)
    facts = {
        "bases": [base for base in bases if base not in _INCIDENTAL_BASES],
        "attributes": attributes,
        "fields": list(getattr(kind, "_fields", ())),
    }
    facts = {fact: value for fact, value in facts.items() if value}
    if name.rpartition(".")[2] not in _NOT_CONSTRUCTED and not issubclass(kind, BaseException):
        facts["signature"] = signature(kind)
    return {name: facts} | methods


@cache
def _instance_attributes(kind):
    """Those that the class declares, or assigns to ``self``."""
    names = set(inspect.get_annotations(kind))
    if dataclasses.is_dataclass(kind):
        names.update(field.name for field in dataclasses.fields(kind))
    for function in filter(inspect.isfunction, vars(kind).values()):
        try:
            tree = ast.parse(textwrap.dedent(inspect.getsource(function)))
        except (OSError, SyntaxError):  # generated code, such as a dataclass's
            continue
        names.update(
            node.attr
            for node in ast.walk(tree)
            if isinstance(node, ast.Attribute)
            and isinstance(node.ctx, ast.Store)
            and getattr(node.value, "id", None) == "self"
        )
    return names


def _method(kind, name):
    """The facts of a method, or None for any other member."""
    member = inspect.getattr_static(kind, name, None)
    if isinstance(member, property | cached_property) or not callable(getattr(kind, name, None)):
        return None
    on_class = isinstance(member, classmethod | staticmethod)
    try:
        text = signature(getattr(kind, name), skip=0 if on_class else 1)
    except ValueError:  # inherited from a built-in type
        return None
    if name in _SPECIAL_METHODS and name != "__call__":  # Python calls these, not the user
        return {"special": True}
    return {"signature": text} | ({"on_class": True} if on_class else {})


def signature(function, skip=0):
    """The parameters as source code, with no annotations. A default is the text of its repr."""
    parameters = [
        Parameter(p.name, p.kind, default=p.default if p.default is p.empty else _Text(p.default))
        for p in list(inspect.signature(function).parameters.values())[skip:]
    ]
    return str(inspect.Signature(parameters))


class _Text:
    def __init__(self, value):
        self._value = value

    def __repr__(self):
        text = repr(self._value)
        try:
            ast.literal_eval(text)
        except (SyntaxError, ValueError):  # such as an enum's member
            return repr(text)
        return text


def _accepts_every_call(was, now):
    old, new = _parameters(was), _parameters(now)
    by_name = {p.name: p for p in new if p.kind in (p.POSITIONAL_OR_KEYWORD, p.KEYWORD_ONLY)}
    positional = [p for p in new if p.kind in _POSITIONAL]
    matched = set()
    for position, p in enumerate(old):
        if p.kind in _VARIADIC:
            moved = p.kind is p.VAR_POSITIONAL and len(positional) != position
            if moved or p.kind not in [q.kind for q in new]:
                return False
            continue
        at_position = positional[position] if position < len(positional) else None
        q = at_position if p.kind is p.POSITIONAL_ONLY else by_name.get(p.name)
        if q is None or (p.kind in _POSITIONAL and q is not at_position):
            return False
        if p.default is not p.empty and not _same(p.default, q.default):
            return False
        matched.add(q.name)
    return all(q.name in matched or q.kind in _VARIADIC or q.default is not q.empty for q in new)


def _parameters(text):
    return list(inspect.signature(eval(f"lambda {text[1:-1]}: None")).parameters.values())


# The command line


def _commands(group):
    surface = describe_command("driftsync", group)
    context = group.make_context("driftsync", [], resilient_parsing=True)
    for name in group.list_commands(context):
        surface |= describe_command(f"driftsync {name}", group.get_command(context, name), context)
    return surface


def describe_command(name, command, parent=None):
    context = click.Context(command, parent, **command.context_settings)
    parameters = command.get_params(context)
    options = [p for p in parameters if isinstance(p, click.Option)]
    arguments = [
        {"many": p.nargs == -1, "required": p.required} for p in parameters if p not in options
    ]
    required = [option.opts for option in options if option.required]
    surface = {name: {"arguments": arguments, "required": required}}
    for option in options:
        facts = {"takes": 0 if option.is_flag else option.nargs}
        if option.multiple:
            facts["multiple"] = True
        if choices := _choices(option):
            facts["choices"] = choices
        if (default := _shown_default(option, context, choices)) is not None:
            facts["default"] = default
        for spellings in option.opts, option.secondary_opts:
            for spelling in spellings:
                aliases = [other for other in spellings if other != spelling]
                surface[f"{name} {spelling}"] = facts | ({"aliases": aliases} if aliases else {})
    return surface


def _choices(option):
    if listed := re.fullmatch(r"\[(.+\|.+)\]", option.metavar or ""):
        return listed[1].split("|")
    return list(map(str, getattr(option.type, "choices", ())))


def _shown_default(option, context, choices):
    """Click's own default, or else the plain value that the help names. None if it is prose."""
    if option.is_flag and not option.secondary_opts:
        return True if option.default is True else None
    if isinstance(option.default, str | int | float):
        return option.default
    _, about = option.get_help_record(context) or ("", "")
    shown = re.search(r"\[default: ([^\s;\]]+)(\]|; [^\]]*x[<>][^\]]*\])", about)
    text = shown[1] if shown else ""
    if option.is_flag:
        return {"yes": True, "no": False, "true": True, "false": False}.get(text.lower())
    try:
        return text if text in choices else float(text)
    except ValueError:
        return None


def _takes_the_same_arguments(was, now):
    kept = len(now) >= len(was) and all(
        old["many"] <= new["many"] and old["required"] >= new["required"]
        for old, new in zip(was, now, strict=False)
    )
    return kept and not any(new["required"] for new in now[len(was) :])


# Names that are registered or documented


def _registrations():
    surface = {
        f"gymnasium {name}": {
            "class": type(gym.make(f"driftsync.workers.examples:{name}").unwrapped).__name__,
            "max_episode_steps": spec.max_episode_steps,
        }
        for name, spec in gym.registry.items()
        if spec.namespace == "driftsync"
    }
    for section, settings in dask.config.merge(*dask.config.defaults)["driftsync"].items():
        for key, value in settings.items():
            surface[f"dask.config driftsync.{section}.{key}"] = {"default": repr(value)}
    return surface


def _run_settings():
    """The keywords of ``start_run``, which its signature hides, from the reference's table."""
    page = (HERE.parent.parent / "docs/reference.md").read_text(encoding="utf-8")
    section = page.partition("\n## Settings\n")[2].partition("\n## ")[0]
    return {
        f"setting {name}": {"default": repr(ast.literal_eval(default))}
        for names, default in re.findall(r"^\| (`.+?`) \| `(.+?)` \|", section, re.MULTILINE)
        for name in re.findall(r"\w+", names)
    }


def _same(was, now):
    """5 is the same default as 5.0, but 0 isn't the same as False."""
    return was == now and isinstance(was, bool) == isinstance(now, bool)


def _kept(was, now):
    return set(was) <= set(now)


#: For each fact, whether its value now is compatible with what it was. The rest must be the same.
_COMPATIBLE = {
    "signature": _accepts_every_call,
    "arguments": _takes_the_same_arguments,
    "required": lambda was, now: all(any(set(old) & set(new) for old in was) for new in now),
    # A flag that lists no choices leaves the check to the library.
    "choices": lambda was, now: now is None or _kept(was, now),
    **dict.fromkeys(("bases", "attributes", "keys", "aliases"), _kept),
}


if __name__ == "__main__":
    lines = [f"{json.dumps(name)}: {json.dumps(facts)}" for name, facts in describe().items()]
    with (folder_of_installed_release() / "surface.json").open("x", encoding="utf-8") as file:
        file.write("{\n" + ",\n".join(lines) + "\n}\n")
