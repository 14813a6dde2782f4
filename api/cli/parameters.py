"""Reads an app's options, and their help, from the function that makes its team."""

import inspect
import re
from collections.abc import Callable
from functools import partial
from pathlib import Path
from types import UnionType
from typing import Annotated, Any, Union, get_args, get_origin

from typer import Option

from teamgraph.state.errors import SetupError

KINDS = str, Path, int, float, bool


def options_of(factory: Callable[..., Any]) -> list[inspect.Parameter]:
    """The parameters that text can fill, as Typer wants them. Every app has `model` and `db`, so they are left out."""
    options = []
    for name, parameter in inspect.signature(factory).parameters.items():
        if name in ("model", "db") or parameter.kind in (parameter.VAR_POSITIONAL, parameter.VAR_KEYWORD):
            continue
        if kind := _kind(parameter.annotation, factory):
            described = re.search(rf"^( +){name}: (.*(?:\n\1 .*)*)", _docstring(factory), re.MULTILINE)
            flags = () if kind is bool else (flag(name),)
            option = Option(*flags, help=" ".join(described[2].split()) if described else None)
            options.append(parameter.replace(kind=parameter.KEYWORD_ONLY, annotation=Annotated[kind, option]))
        elif parameter.default is parameter.empty:
            raise SetupError(
                f"The parameter {name!r} cannot be an option. "
                "Annotate it as str, Path, int, float or bool, or give it a default."
            )
    return options


def summary_of(factory: Callable[..., Any]) -> str:
    return _docstring(factory).partition("\nArgs:")[0]


def flag(name: str) -> str:
    return f"--{name.replace('_', '-')}"


def _docstring(factory: Callable[..., Any]) -> str:
    return inspect.getdoc(factory.func if isinstance(factory, partial) else factory) or ""


def _kind(annotation: Any, factory: Callable[..., Any]) -> Any:
    from teamgraph.nodes.functions import resolve

    try:
        annotation = resolve(annotation, factory)
    except NameError:  # imported for the type checker alone
        return None
    if get_origin(annotation) is Annotated:
        annotation = get_args(annotation)[0]
    kinds = get_args(annotation) if get_origin(annotation) in (Union, UnionType) else (annotation,)
    return next((kind for kind in kinds if kind in KINDS), None)
