"""Turns rows into tasks: maps their columns, finds their keys, and checks their fields."""

import json
from collections.abc import Container, Iterable, Iterator, Mapping
from dataclasses import replace
from pathlib import Path
from typing import Any, ClassVar

from pydantic import AliasChoices, BaseModel, BeforeValidator, ConfigDict, Field, ValidationError

from turncredit.envs.headings import respelt
from turncredit.envs.pictures import COLUMNS, take_images
from turncredit.envs.rows import Reject, Row, data_files, read_rows, refuse
from turncredit.episodes.forest import Task
from turncredit.errors import TurncreditError
from turncredit.seeds import digest

# For a field that a flat file holds as JSON in a string.
FromJson = BeforeValidator(lambda value: json.loads(value) if isinstance(value, str) else value)


class Fields(BaseModel):
    """What an environment needs of each task. Other fields are kept as they are."""

    model_config = ConfigDict(extra="allow", coerce_numbers_to_str=True)
    has_images: ClassVar[bool] = False  # whether a row's images go to `Task.images`
    optional: ClassVar[tuple[str, ...]] = ()  # fields whose column a row may lack


def named(*names: str, **options: Any) -> Any:
    """A field that published files have under any of these names."""
    return Field(validation_alias=AliasChoices(*names), **options)


def content_key(task: Task) -> str:
    return digest(task.content)[:20]


def read_tasks(
    path: Path, columns: Mapping[str, str] = {}, model: type[BaseModel] | None = None, reject: Reject = refuse
) -> Iterator[Task]:
    """`columns` gives, for a field, the column that holds it. `reject` is told of each row that cannot be used."""
    for file in data_files(path):
        yield from tasks_of(read_rows(file, reject), file.parent, columns, model, reject)


def tasks_of(
    rows: Iterable[tuple[str, Row]],
    folder: Path,
    columns: Mapping[str, str],
    model: type[BaseModel] | None,
    reject: Reject = refuse,
) -> Iterator[Task]:
    """One file's. If it has no keys, its tasks are named by content."""
    pictured, optional = COLUMNS if getattr(model, "has_images", False) else (), getattr(model, "optional", ())
    known, keyed = {"key", *pictured, *(("stratum", "answer", *_names(model)) if model else ())}, None

    def task_of(where: str, row: Row) -> Task:
        nonlocal keyed
        row = _mapped(row, columns, optional, where) if columns else row
        row = respelt(row, known)
        keyed = "key" in row if keyed is None else keyed
        if keyed != ("key" in row):
            raise TurncreditError(f'{where} has {"no" if keyed else "a"} "key", unlike the first row')
        key, stratum = row.get("key"), row.get("stratum")
        if keyed and (type(key) not in (str, int) or key == ""):
            raise TurncreditError(f'{where} must be an object whose "key" is text or a whole number')
        images = take_images(row, folder, where) if pictured else ()
        data = row | checked(row, model, where) if model else row
        # Or no two tasks could ever be found equal.
        for name in ("key", "stratum", *(columns.get(field, "") for field in ("key", *pictured))):
            data.pop(name, None)
        task = Task(str(key), data, "" if stratum is None else str(stratum), where, images)
        return task if keyed else replace(task, key=content_key(task))

    for where, row in rows:
        try:
            yield task_of(where, row)
        except TurncreditError as error:
            reject(str(error))


def _names(model: type[BaseModel]) -> Iterator[str]:
    for name, field in model.model_fields.items():
        yield from map(str, getattr(field.validation_alias, "choices", [name]))


def _mapped(row: Row, columns: Mapping[str, str], optional: Container[str], where: str) -> Row:
    mapped = {}
    for field, column in columns.items():
        value: Any = row
        for part in [column] if column in row else column.split("."):
            if not (isinstance(value, dict) and part in value) and field not in optional:
                raise TurncreditError(f"{where} has no {column!r} to use as {field}; it has {', '.join(row):.200}")
            value = value.get(part) if isinstance(value, dict) else None
        mapped[field] = value
    return row | mapped


def checked(row: Row, model: type[BaseModel], where: str) -> Row:
    try:
        return model.model_validate(row).model_dump(mode="json")
    except ValidationError as error:
        problem = error.errors()[0]
    except RecursionError:
        raise TurncreditError(f"{where} is nested too deeply") from None
    except ValueError as error:  # from pydantic's writer
        raise TurncreditError(f"{where} is nested too deeply, or has half a character in a name: {error}") from None
    field = ".".join(map(str, problem["loc"]))
    if problem["type"] == "missing" and len(problem["loc"]) == 1:
        hint = ". To use one of those, name it under columns" * issubclass(model, Fields)
        raise TurncreditError(f"{where} has no {field!r}; it has {', '.join(row):.200}{hint}")
    raise TurncreditError(": ".join(filter(None, [where, field, problem["msg"].removeprefix("Value error, ")])))
