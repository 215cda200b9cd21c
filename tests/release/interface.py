"""The public interface as plain data, and what would break a program written against it."""

import inspect
import json
from dataclasses import fields
from pathlib import Path
from typing import Literal, get_args, get_origin

import deepergnn as dg
from deepergnn import cli
from deepergnn.settings import Config
from deepergnn.shipped import RECIPES, STUDIES

RECORD = Path(__file__).with_name("interface.json")


def recorded():
    return json.loads(RECORD.read_text("utf-8"))


def current():
    """A name's entry is a list of words: its parameters in order, or its flags or choices."""
    entries = {"recipes": list(RECIPES.files()), "studies": list(STUDIES.files())}
    for package, prefix in ((dg, "dg"), (dg.nn, "dg.nn"), (dg.ops, "dg.ops")):
        for name in package.__all__:
            entries |= _python_entries(f"{prefix}.{name}", getattr(package, name))
    for field in fields(Config):
        entries[f"setting {field.name}"] = _choices(field.type)
    for command in (name for name in cli.app if not name.startswith("-")):
        arguments = cli.app[command].assemble_argument_collection(
            default_parameter=cli.app.default_parameter
        )
        entries[f"deepergnn {command}"] = [word for each in arguments for word in each.names]
    return entries


def breaks(old, new):
    """What a program that was written against `old` would no longer find in `new`."""
    found = [f"{name} is gone" for name in old if name not in new]
    for name in old.keys() & new.keys():
        before, after = old[name], new[name]
        found += [f"{name} has lost {word}" for word in before if word not in after]
        if name.startswith("dg."):
            added = [word for word in after if word not in before]
            found += [f"{name} now needs {word}" for word in added if not {"=", "*"} & set(word)]
            by_place = before[: before.index("*")] if "*" in before else before
            if after[: len(by_place)] != by_place:
                found.append(f"{name} takes its arguments in another order")
    return sorted(found)


def _python_entries(name, value):
    if inspect.ismodule(value):
        return {}
    if not inspect.isclass(value):
        return {name: _parameters(value)}
    entries = {name: []}
    for base in reversed(value.__mro__):
        for key, member in vars(base).items() if base.__module__.startswith("deepergnn") else ():
            if key == "__init__":
                entries[name] = _parameters(member)[1:]
            elif not key.startswith("_") and key != "extra_repr":
                is_method = inspect.isfunction(member)
                entries[f"{name}.{key}"] = _parameters(member)[1:] if is_method else []
    return entries


def _parameters(function):
    """Those before `*` can be given by place."""
    words, keywords = [], ["*"]
    for each in inspect.signature(function).parameters.values():
        if not each.name.startswith("_"):
            by_name = each.kind in (each.KEYWORD_ONLY, each.VAR_KEYWORD)
            (keywords if by_name else words).append(str(each.replace(annotation=each.empty)))
    return words + keywords if keywords[1:] else words


def _choices(hint):
    if get_origin(hint) is Literal:
        return list(get_args(hint))
    return [choice for inner in get_args(hint) for choice in _choices(inner)]
