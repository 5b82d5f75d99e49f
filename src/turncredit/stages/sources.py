"""Finds the config, the user's code and the data, wherever the user keeps them."""

import posixpath
import re
import tempfile
from collections.abc import Iterator, Sequence
from contextlib import contextmanager
from functools import cache
from pathlib import Path

from turncredit.config import MAX_CONFIG_BYTES, Config, load_config, parse_config
from turncredit.credit import build_method
from turncredit.envs import ENVIRONMENTS
from turncredit.envs.corpus import Corpus
from turncredit.errors import TurncreditError
from turncredit.plugins import MAX_SOURCE_BYTES, file_of, find, read_source
from turncredit.tracking.store import is_s3

MAX_DATA_BYTES = 20 * 10**9
HUB = "hf://datasets/"
PUBLISHED = {
    "gsm8k-train": f"{HUB}openai/gsm8k/main/train-*.parquet",
    "gsm8k-test": f"{HUB}openai/gsm8k/main/test-*.parquet",
    "math-500": f"{HUB}HuggingFaceH4/MATH-500/test.jsonl",
    "humaneval": f"{HUB}openai/openai_humaneval/openai_humaneval/test-*.parquet",
    "livecodebench": f"{HUB}livecodebench/code_generation_lite/test*.jsonl",
    "toolhop": f"{HUB}bytedance-research/ToolHop/data/ToolHop.json",
    "vstar": f"{HUB}craigwu/vstar_bench/*",
    "hr-bench-4k": f"{HUB}DreamMr/HR-Bench/hr_bench_4k.parquet",
    "hr-bench-8k": f"{HUB}DreamMr/HR-Bench/hr_bench_8k.parquet",
    "gaia-validation": f"{HUB}gaia-benchmark/GAIA/2023/validation",
    "vdr-bench": f"{HUB}Osilly/VDR-Bench/*.parquet",
    "vdr-bench-testmini": f"{HUB}Osilly/VDR-Bench-testmini/*.parquet",
}


def read_config(source: str, overrides: Sequence[str] = ()) -> Config:
    """`source` is a file, a bundled recipe, an S3 URI, or the settings themselves in braces."""
    if source.lstrip().startswith("{"):
        config = parse_config(source, "the config", overrides)
    elif is_s3(source):
        with _s3_file(source, MAX_CONFIG_BYTES) as path:
            config = parse_config(path.read_bytes(), source, overrides)
    else:
        config = load_config(source, overrides)
    # A stage would refuse these too, but seconds later. The user's own code is left for it to import.
    if ":" not in config.env.name and not file_of(config.env.name):
        find("env.name", config.env.name, ENVIRONMENTS)
    if ":" not in config.method and not file_of(config.method):
        build_method(config.method, config.credit.options)
    return with_code(config, beside=source if is_s3(source) else "")


def with_code(config: Config, beside: str = "") -> Config:
    """Takes in the text of each .py file that the config names. One that is `beside` an S3 object is on S3 too."""
    env, code = config.env, dict(config.env.code)
    names = {f"env.{key}": getattr(env, key) for key in ("name", "reward", "score", "redact")}
    names["env.user.script"] = env.user and env.user.script
    for key, name in (names | {f"guards.{name}.env": guard.env for name, guard in config.guards.items()}).items():
        if (file := file_of(name or "")) and file not in code:
            try:
                code[file] = _source(file if is_s3(file) else posixpath.join(posixpath.dirname(beside), file))
            except TurncreditError as error:
                raise TurncreditError(f"{key}: {error}") from None
    return config if code == env.code else config.model_copy(update={"env": env.model_copy(update={"code": code})})


@contextmanager
def local_data(data: str | None, key: str) -> Iterator[tuple[Path | None, dict[str, str]]]:
    """A file or folder here, and the version of each remote object in it. Errors name it as the user did."""
    if not data:
        yield None, {}
        return
    data = data if Path(data).exists() else PUBLISHED.get(data, data)
    if not (is_s3(data) or data.startswith("hf://")):
        if not Path(data).expanduser().exists():
            raise TurncreditError(f"{key}: there is no file {data}")
        yield Path(data).expanduser(), {}
        return
    with tempfile.TemporaryDirectory() as folder:
        path, versions = _from_s3(data, Path(folder)) if is_s3(data) else _from_hub(data, Path(folder), key)
        try:
            yield path, versions
        except TurncreditError as error:
            raise TurncreditError(renamed(str(error), path, data)) from error


@cache  # a stage builds its environment several times
def local_corpus(source: str) -> Corpus:
    with local_data(source, "env.options.corpus") as (path, _):
        assert path
        return Corpus.of(path)


def renamed(text: str, path: Path, data: str) -> str:
    data = PUBLISHED.get(data, data)
    return text.replace(str(path), re.sub(r"/[^/]*[*?].*", "", data).rstrip("/"))


def _source(file: str) -> str:
    if not is_s3(file):
        return read_source(Path(file).expanduser())
    with _s3_file(file, MAX_SOURCE_BYTES) as path:
        return read_source(path)


@contextmanager
def _s3_file(uri: str, max_bytes: int) -> Iterator[Path]:
    from turncredit.tracking.inputs import download

    with tempfile.TemporaryDirectory() as folder:
        path, _ = download(uri, Path(folder), max_bytes)
        if path.is_dir():
            raise TurncreditError(f"{uri} is a prefix; name a file")
        yield path


def _from_s3(uri: str, folder: Path) -> tuple[Path, dict[str, str]]:
    from turncredit.tracking.inputs import download

    path, blobs = download(uri, folder, MAX_DATA_BYTES)
    return path, {name: blob.etag for name, blob in blobs.items()}


def _from_hub(uri: str, folder: Path, key: str) -> tuple[Path, dict[str, str]]:
    """Links to the files that match, since the hub's cache may hold the dataset's other splits too."""
    from huggingface_hub import snapshot_download
    from huggingface_hub.utils import filter_repo_objects  # type: ignore[attr-defined]

    if not (match := re.fullmatch(rf"{HUB}([^/@]+/[^/@]+)(?:@([^/]+))?/(.+?)/?", uri)):
        raise TurncreditError(f"{key}: write it as {HUB}OWNER/NAME/PATH, where NAME may end in @REVISION")
    name, revision, pattern = match.groups()
    wanted = [pattern, f"{pattern}/*"]
    try:
        root = Path(snapshot_download(name, repo_type="dataset", revision=revision, allow_patterns=wanted))
    except (OSError, ValueError) as error:
        raise TurncreditError(
            f"{key}: the Hugging Face hub did not provide {name} ({type(error).__name__}); "
            "check the name, the network, and HF_TOKEN for a gated dataset"
        ) from error
    present = (path.relative_to(root).as_posix() for path in root.rglob("*") if path.is_file())
    if not (files := list(filter_repo_objects(present, allow_patterns=wanted))):
        raise TurncreditError(f"{key}: {name} has no file that matches {pattern}")
    for file in files:
        (folder / file).parent.mkdir(parents=True, exist_ok=True)
        (folder / file).symlink_to(root / file)
    return folder / re.sub(r"(^|/)[^/]*[*?].*", "", pattern), dict.fromkeys(files, root.name)
