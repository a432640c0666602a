"""Groups of options that are declared once and passed to a command as one value."""

import inspect
from collections.abc import Callable
from dataclasses import dataclass
from functools import wraps
from typing import Any


@dataclass(frozen=True)
class OptionGroup:
    """Marks a parameter, as `Annotated[T, OptionGroup(build)]`, that receives the result of `build`.

    The parameters of `build` become options of the command.
    """

    build: Callable[..., Any]


def expand_option_groups(command: Callable[..., None]) -> Callable[..., None]:
    """Wrap `command` for Typer, with each `OptionGroup` parameter replaced by the group's options."""
    parameters = inspect.signature(command).parameters
    groups = {
        name: (marker.build, inspect.signature(marker.build).parameters)
        for name, parameter in parameters.items()
        for marker in getattr(parameter.annotation, "__metadata__", ())
        if isinstance(marker, OptionGroup)
    }

    @wraps(command)
    def wrapper(**arguments: Any) -> None:
        for name, (build, options) in groups.items():
            arguments[name] = build(**{option: arguments.pop(option) for option in options})
        command(**arguments)

    flattened = [parameter for name, parameter in parameters.items() if name not in groups]
    flattened += [option for _, options in groups.values() for option in options.values()]
    signature = inspect.Signature([parameter.replace(kind=parameter.KEYWORD_ONLY) for parameter in flattened])
    vars(wrapper)["__signature__"] = signature
    wrapper.__annotations__ = {parameter.name: parameter.annotation for parameter in flattened}
    return wrapper
