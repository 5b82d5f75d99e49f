"""Turns rows into tasks: maps their columns, finds their keys, and checks their fields."""

import json
from collections.abc import Iterator, Mapping
from pathlib import Path
from typing import Any

from pydantic import AliasChoices, BaseModel, BeforeValidator, ConfigDict, Field, ValidationError

from turncredit.envs.rows import Row, data_files, read_rows
from turncredit.episodes.forest import Task
from turncredit.errors import TurncreditError
from turncredit.seeds import digest

# For a field that a flat file holds as JSON in a string.
FromJson = BeforeValidator(lambda value: json.loads(value) if isinstance(value, str) else value)


class Fields(BaseModel):
    """What an environment needs of each task. Other fields are kept as they are."""

    model_config = ConfigDict(extra="allow", coerce_numbers_to_str=True)


def named(*names: str, **options: Any) -> Any:
    """A field that published files have under any of these names."""
    return Field(validation_alias=AliasChoices(*names), **options)


def content_key(data: Row) -> str:
    return digest(data)[:20]


def read_tasks(path: Path, columns: Mapping[str, str] = {}, model: type[BaseModel] | None = None) -> Iterator[Task]:
    """`columns` gives, for a field, the column that holds it. A file with no keys has its tasks named by content."""
    known = {"key", *(("stratum", "answer", *_names(model)) if model else ())}
    for file in data_files(path):
        keyed = None
        for where, row in read_rows(file):
            row = _mapped(row, columns, where) if columns else row
            for name in [name for name in row if name not in known and name.lower() in known - row.keys()]:
                row[name.lower()] = row.pop(name)
            keyed = "key" in row if keyed is None else keyed
            if keyed != ("key" in row):
                raise TurncreditError(f'{where} has {"no" if keyed else "a"} "key", unlike the first row')
            key, stratum = row.get("key"), row.get("stratum")
            if keyed and (type(key) not in (str, int) or key == ""):
                raise TurncreditError(f'{where} must be an object whose "key" is text or a whole number')
            data = row | checked(row, model, where) if model else row
            for name in ("key", "stratum", columns.get("key", "")):  # or no two tasks could ever be found equal
                data.pop(name, None)
            yield Task(str(key) if keyed else content_key(data), data, "" if stratum is None else str(stratum), where)


def _names(model: type[BaseModel]) -> Iterator[str]:
    for name, field in model.model_fields.items():
        yield from map(str, getattr(field.validation_alias, "choices", [name]))


def _mapped(row: Row, columns: Mapping[str, str], where: str) -> Row:
    mapped = {}
    for field, column in columns.items():
        value: Any = row
        for part in [column] if column in row else column.split("."):
            if not (isinstance(value, dict) and part in value):
                raise TurncreditError(f"{where} has no {column!r} to use as {field}; it has {', '.join(row):.200}")
            value = value[part]
        mapped[field] = value
    return row | mapped


def checked(row: Row, model: type[BaseModel], where: str) -> Row:
    try:
        return model.model_validate(row).model_dump(mode="json")
    except ValidationError as error:
        problem = error.errors()[0]
    except RecursionError:
        raise TurncreditError(f"{where} is nested too deeply") from None
    field = ".".join(map(str, problem["loc"]))
    if problem["type"] == "missing" and len(problem["loc"]) == 1:
        hint = ". To use one of those, name it under columns" * issubclass(model, Fields)
        raise TurncreditError(f"{where} has no {field!r}; it has {', '.join(row):.200}{hint}")
    raise TurncreditError(": ".join(filter(None, [where, field, problem["msg"].removeprefix("Value error, ")])))
