"""Finds a built-in or user-supplied class by the name in a config."""

import pkgutil
import sys
from collections.abc import Mapping
from pathlib import Path
from typing import Any

from turncredit.errors import TurncreditError, one_line


def find_class(key: str, name: str, built_in: Mapping[str, type], base: type) -> Any:
    if name in built_in:
        return built_in[name]
    if ":" not in name:
        raise TurncreditError(f"{key}: {name!r} is unknown; use {', '.join(built_in)}, or your own as module:attr")
    # Last, so that a stray file in the working folder never shadows an installed package.
    if (here := str(Path.cwd())) not in sys.path:
        sys.path.append(here)
    try:
        found = pkgutil.resolve_name(name)
    except Exception as error:
        raise TurncreditError(f"{key}: cannot import {name!r}: {one_line(error)}") from error
    if not (isinstance(found, type) and issubclass(found, base)):
        raise TurncreditError(f"{key}: {name!r} is not a subclass of {base.__name__}")
    return found
