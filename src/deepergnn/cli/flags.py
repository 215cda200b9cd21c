"""Flags made from the settings' dataclasses, and printing that commands share."""

import inspect
from collections.abc import Callable
from dataclasses import fields
from typing import Annotated, Any, TypeVar

from cyclopts import Group, Parameter

from deepergnn.settings import Architecture, Files, Optimisation, Preparation, Reading

Command = TypeVar("Command", bound=Callable[..., None])
Switch = Annotated[bool, Parameter(negative=(), show_default=False)]


def with_flags(**groups: Any) -> Callable[[Command], Command]:
    """Give a command's `**settings` a flag for each field, under the headings of `groups`.

    The command receives only the flags that were given, which is how they beat a recipe.
    """

    def decorate(command: Command) -> Command:
        signature = inspect.signature(command)
        parameters = {p.name: p for p in signature.parameters.values() if p.kind != p.VAR_KEYWORD}
        for position, (heading, settings) in enumerate(groups.items()):
            group = Group(heading.capitalize(), sort_key=position + 1)
            for field in fields(settings):
                if field.name not in parameters:
                    shown = field.default not in (None, ()) and field.default is not False
                    details = Parameter(
                        help=field.metadata["help"], group=group, show_default=shown
                    )
                    parameters[field.name] = inspect.Parameter(
                        field.name,
                        inspect.Parameter.KEYWORD_ONLY,
                        default=field.default,
                        annotation=Annotated[field.type, details],
                    )
        command.__signature__ = signature.replace(parameters=list(parameters.values()))  # type: ignore[attr-defined]
        command.__annotations__ = {name: p.annotation for name, p in parameters.items()}
        return command

    return decorate


def with_training_flags(command: Command) -> Command:
    groups = {"files": Files, "columns": Reading, "preparation": Preparation}
    return with_flags(**groups, model=Architecture, training=Optimisation)(command)


def print_scores(metrics: dict[str, Any]) -> None:
    baseline = metrics.get("baseline", {})
    for part in ("valid", "test"):
        if metrics[part] is not None:
            beside = f"  (baseline, {baseline['name']}: {baseline[part]:.5g})" if baseline else ""
            print(f"{part:<5} {metrics['metric']} {metrics[part]:.5g}{beside}")
        elif metrics["rows"].get(part):
            print(f"{part:<5} {metrics['metric']} is not defined: the rows hold one class")
