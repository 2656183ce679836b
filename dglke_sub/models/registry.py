"""Model classes by name. A run stores only the name of its class."""

from __future__ import annotations

import inspect
import sys
from collections.abc import Callable, Iterable
from importlib.util import module_from_spec, spec_from_file_location
from pathlib import Path
from types import ModuleType
from typing import TYPE_CHECKING, Any

from ..errors import InputError
from ..settings import FIELDS

if TYPE_CHECKING:
    from .base import Model

MODELS: dict[str, type[Model]] = {}
"""The built-in models, and the latest definition of each other subclass of Model."""
PLUGIN_FUNCTIONS: dict[str, Callable[[Any], object]] = {}
"""The functions of the loaded plugins, which `subsampling` can name."""


def is_built_in(model_class: type[Model]) -> bool:
    return model_class.__module__.startswith(f"{__package__}.")


def _has_reserved_name(model_class: type[Model]) -> bool:
    """Whether another class of this name, in any letter case, is built in."""
    built_in_names = {name.lower() for name, other in MODELS.items() if is_built_in(other)}
    return not is_built_in(model_class) and model_class.__name__.lower() in built_in_names


def check_model_name(model_class: type[Model]) -> None:
    if _has_reserved_name(model_class):
        raise InputError(
            f"{model_class.__module__}.{model_class.__qualname__} has the name of a built-in "
            "model, and a run stores only that name; rename the class"
        )


def check_options(class_name: str, options: Iterable[str]) -> None:
    """Refuse the `options` of a model or a loss unless all are fields of `Settings`."""
    if isinstance(options, str):
        raise InputError(f"{class_name}.options must be a tuple of names, such as ({options!r},)")
    if name := min(set(options) - FIELDS.keys(), default=None):
        raise InputError(
            f"{class_name}.options can list only built-in settings, and {name!r} is not one; "
            f"remove it, and define a class attribute instead ({name} = ...), with a subclass "
            "for each value"
        )


def register_model(model_class: type[Model]) -> None:
    """Make the name refer to this class, unless it is a built-in model's name."""
    if not _has_reserved_name(model_class):
        MODELS[model_class.__name__] = model_class


def load_plugin(path: str | Path) -> ModuleType:
    """Import a Python file, so that its models, losses and weightings can be used by name.

    Returns the module. Exceptions that the file raises propagate unchanged.
    """
    from .base import Model

    path = Path(path).expanduser()
    spec = spec_from_file_location(f"dglke_sub_plugin_{path.stem}", path)
    if not path.is_file() or spec is None or spec.loader is None:
        raise InputError(f"`plugin` must be an existing .py file, but got {path}")
    module = sys.modules[spec.name] = module_from_spec(spec)
    spec.loader.exec_module(module)
    for name, value in vars(module).items():
        if inspect.isfunction(value):
            PLUGIN_FUNCTIONS[name] = value
        elif isinstance(value, type) and issubclass(value, Model):
            check_model_name(value)
    return module
