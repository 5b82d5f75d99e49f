"""Finds a built-in or the user's own code by its name in a config."""

import hashlib
import inspect
import linecache
import pkgutil
import re
import sys
from collections.abc import Mapping
from functools import cache
from importlib.util import decode_source
from operator import attrgetter
from pathlib import Path
from types import ModuleType
from typing import Any

from pydantic import ValidationError

from turncredit.errors import TurncreditError, one_line

MAX_SOURCE_BYTES = 500_000
FILE_MODULE = "turncredit_file_"


def file_of(name: str) -> str | None:
    """The file in `tools.py` or `tools.py:attr`."""
    match = re.fullmatch(r"(.+\.py)(:[\w.]+)?", name)
    return match[1] if match else None


def read_source(path: Path) -> str:
    if not path.is_file():
        raise TurncreditError(f"there is no file {path}")
    if path.stat().st_size > MAX_SOURCE_BYTES:
        raise TurncreditError(f"{path} is over the limit of {MAX_SOURCE_BYTES:,} bytes; install it as a module")
    try:
        return decode_source(path.read_bytes())
    except (SyntaxError, UnicodeDecodeError):
        raise TurncreditError(f"{path} is not UTF-8 text; save it as UTF-8") from None


def find(key: str, name: str, built_in: Mapping[str, Any], code: Mapping[str, str] = {}) -> Any:
    """`code` holds the text of files, by name. One that is not there is read from the disk."""
    if name in built_in:
        return pkgutil.resolve_name(found) if isinstance(found := built_in[name], str) else found
    file = file_of(name)
    if not file and ":" not in name:
        raise TurncreditError(
            f"{key}: {name!r} is unknown; use {', '.join(built_in)}, or your own as module:attr or a .py file"
        )
    # Last, so that a stray file in the working folder never shadows an installed package.
    folders = [Path.cwd(), *([Path(file).expanduser().parent.resolve()] if file else [])]
    sys.path += [folder for folder in dict.fromkeys(map(str, folders)) if folder not in sys.path]
    try:
        if not file:
            return pkgutil.resolve_name(name)
        source = code[file] if file in code else read_source(Path(file).expanduser())
        module = load_source(f"{FILE_MODULE}{hashlib.sha256(source.encode()).hexdigest()[:12]}", file, source)
        return module if name == file else attrgetter(name.rpartition(":")[2])(module)
    except Exception as error:
        raise TurncreditError(f"{key}: cannot import {name!r}: {one_line(error)}") from error


def module_of(key: str, name: str, code: Mapping[str, str]) -> ModuleType | None:
    """The user's module or file that `name` points into."""
    module, colon, _ = name.partition(":")
    place = file_of(name) or (module + colon if colon else None)
    return find(key, place, {}, code) if place else None


def find_class(key: str, name: str, built_in: Mapping[str, Any], base: type) -> Any:
    found = find(key, name, built_in)
    if not (isinstance(found, type) and issubclass(found, base)):
        raise TurncreditError(f"{key}: {name!r} is not a subclass of {base.__name__}")
    return found


def check_options(key: str, kind: type, /, *arguments: Any, **options: Any) -> None:
    try:
        inspect.signature(kind).bind(*arguments, **options)
    except TypeError as error:
        known = [name for name in inspect.signature(kind).parameters if name != "task"]
        raise TurncreditError(f"{key}: {kind.__name__} {error}; it takes {', '.join(known) or 'none'}") from None


def refused(key: str, error: ValidationError) -> TurncreditError:
    problem = error.errors()[0]
    place = ".".join(map(str, [key, *problem["loc"]]))
    return TurncreditError(f"{place}: {problem['msg'].removeprefix('Value error, ')}")


@cache
def load_source(name: str, file: str, source: str) -> ModuleType:
    module = sys.modules[name] = ModuleType(name)
    module.__file__ = file
    linecache.cache[file] = len(source), None, source.splitlines(keepends=True), file  # for tracebacks
    exec(compile(source, file, "exec"), vars(module))
    return module
