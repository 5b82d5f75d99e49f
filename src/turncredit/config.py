"""The run's configuration: its keys, their defaults, and how it is read."""

import difflib
import json
import re
from collections.abc import Iterator, Sequence
from importlib import resources
from os.path import expanduser, isfile
from pathlib import Path
from typing import Annotated, Any, Literal, Self, get_args

import yaml
from pydantic import BaseModel, BeforeValidator, ConfigDict, Field, JsonValue, ValidationError, model_validator

from turncredit.episodes.nesting import TOO_DEEP, too_deep
from turncredit.errors import TurncreditError
from turncredit.seeds import digest

MAX_CONFIG_BYTES = 1_000_000
MAX_CONFIG_VALUES = 100_000


def _not_boolean(value: object) -> object:
    if isinstance(value, bool):
        raise ValueError("should be a number")
    return value


Whole = Annotated[int, BeforeValidator(_not_boolean), Field(ge=0)]
Count = Annotated[Whole, Field(ge=1)]
Amount = Annotated[float, BeforeValidator(_not_boolean), Field(ge=0)]
Positive = Annotated[Amount, Field(gt=0)]
Share = Annotated[Amount, Field(le=1)]
Text = Annotated[str, Field(min_length=1)]
Url = Annotated[str, Field(pattern=r"^https?://[^\s@]+$")]


class Section(BaseModel):
    model_config = ConfigDict(extra="forbid", frozen=True, allow_inf_nan=False)

    @model_validator(mode="before")
    @classmethod
    def _empty_means_defaults(cls, settings: object) -> object:
        """YAML reads a heading whose lines are all commented out as null."""
        return {} if settings is None else settings


class JudgeConfig(Section):
    url: Url
    model: Text
    rubric: Text = "Score 1 if the assistant did what was asked, correctly, and 0 if it did not."
    success: Share = 1.0
    request: dict[str, JsonValue] = {}


class UserConfig(Section):
    script: Text | None = None
    url: Url | None = None
    model: Text | None = None
    persona: Text = "Write briefly, as people do. Give a detail from your goal only when you are asked for it."
    stop: Text = "[DONE]"
    max_turns: Count = 4
    request: dict[str, JsonValue] = {}

    @model_validator(mode="after")
    def _one_voice(self) -> Self:
        if bool(self.script) == bool(self.url) or bool(self.url) != bool(self.model):
            raise ValueError("should have either a script, or a url and a model")
        return self


class TranscriptsConfig(Section):
    success: list[JsonValue] = [True, 1]
    start: Literal["first", "every"] = "first"
    own_tools: bool = False
    max_rejected_share: Share = 0.1


class EnvConfig(Section):
    name: Text
    data: Text | None = None
    benchmark: Text | None = None
    transcripts: TranscriptsConfig | None = None
    columns: dict[Text, Text] = {}
    only: dict[Text, list[JsonValue]] = {}
    split_by: Text | None = None
    reward: Text | None = None
    score: Text | None = None
    judge: JudgeConfig | None = None
    user: UserConfig | None = None
    redact: Text | None = None
    calls_per_second: Positive | None = None
    code: dict[str, str] = {}  # the text of each .py file that the config names, so that it travels with the run
    options: dict[str, JsonValue] = {}
    held_out: Annotated[Positive, Field(lt=1)] = 0.2
    timeout_seconds: Positive = 60.0
    retries: Whole = 3


class RolloutConfig(Section):
    tasks: Count = 8
    group_size: Count = 8
    temperature: Positive = 1.0
    max_turns: Count = 10
    max_reply_tokens: Count = 1024
    max_context_tokens: Count = 8192
    template_options: dict[str, JsonValue] = {}
    calls: Literal["native", "code"] = "native"
    refill_rounds: Whole = 0
    max_error_share: Share = 0.25
    concurrency: Count = 256
    cache_tokens: Count = 65536


class SamplerConfig(Section):
    name: Literal["local", "vllm"] = "local"
    gpus: Whole | None = None
    tensor_parallel: Count = 1
    replicas: Count = 1
    memory_share: Annotated[Positive, Field(le=1)] | None = None
    transfer: Literal["auto", "nccl", "disk"] = "auto"
    arguments: list[Text] = []
    urls: list[Url] = []
    folder: Text | None = None
    startup_seconds: Positive = 1200.0
    timeout_seconds: Positive = 900.0
    retries: Whole = 3

    @property
    def starts_servers(self) -> bool:
        return self.name == "vllm" and not self.urls


class ClusterConfig(Section):
    nodes: Count | None = None
    queue: Annotated[str, Field(pattern=r"^[a-z0-9]([a-z0-9.-]{0,61}[a-z0-9])?$")] | None = None
    gpu_budget: Count | None = None
    schedule_seconds: Positive = 900.0
    restarts: Whole = 5


class CreditConfig(Section):
    normalise: Literal["mean", "std"] = "mean"
    options: dict[str, JsonValue] = {}


class SftConfig(Section):
    data: Text | None = None
    columns: dict[Text, Text] = {}
    steps: Whole = 0
    tasks: Count = 8
    samples: Count = 1
    learning_rate: Positive = 1e-5
    warmup_steps: Whole = 0
    schedule: Literal["constant", "linear"] = "linear"


class TeacherConfig(Section):
    model: Text
    url: Url | None = None
    key_variable: Annotated[str, Field(pattern=r"^\w+_KEY$")] | None = None  # so named, it is kept out of logs
    request: dict[str, JsonValue] = {}

    @property
    def scripted(self) -> bool:
        return self.model == "scripted" and not self.url

    @property
    def local(self) -> bool:
        return not (self.url or self.scripted)


class AnchorConfig(Section):
    teachers: list[TeacherConfig] = []
    judge: TeacherConfig | None = None
    new_tools: list[Text] = []
    tasks: Count = 256
    round: Literal["teacher", "first_error", "last_error"] = "teacher"
    verify: bool = True
    resumes: Whole = 8
    token_budget: Count = 10_000_000
    max_reply_tokens: Count = 8192
    requests: Count = 8
    retries: Whole = 12
    timeout_seconds: Positive = 300.0
    epochs: Positive = 2.0
    batch: Count = 8
    learning_rate: Positive = 1e-5


class TrainConfig(Section):
    steps: Whole = 100
    learning_rate: Positive = 1e-6
    warmup_steps: Whole = 8
    schedule: Literal["constant", "linear"] = "constant"
    weight_decay: Amount = 0.0
    max_grad_norm: Positive = 1.0
    kl: Amount = 0.1
    clip_low: Share = 0.2
    clip_high: Amount = 0.2
    average: Literal["token", "episode", "constant"] = "token"
    importance_cap: Annotated[Amount, Field(ge=1)] | None = None
    passes: Count = 1
    pack_tokens: Count | None = None
    activation_tokens: Count | None = None
    max_mismatch: Positive = 0.2
    checkpoint_seconds: Amount = 120.0
    max_hours: Positive | None = None
    staleness: Whole = 0
    ranks: Count | None = None
    zero: Literal[2, 3] | None = None
    offload: Literal["none", "optimiser", "all"] = "none"


class LoraConfig(Section):
    rank: Count = 16
    alpha: Count = 32
    targets: Literal["all-linear"] | list[Text] = "all-linear"


class VisionConfig(Section):
    processor: dict[str, JsonValue] = {}
    train: bool = False


class ScreenConfig(Section):
    sft: bool = False
    rl: bool = False
    samples: Count = 8


class EvaluateConfig(Section):
    tasks: Count = 200
    temperature: Amount = 0.0
    requests: Count = 16
    request: dict[str, JsonValue] = {}


class AdviseConfig(Section):
    methods: list[Text] = []
    tasks: Annotated[Count, Field(ge=4)] = 32
    continuations: Annotated[Count, Field(ge=2)] = 16


class StudyConfig(Section):
    arms: dict[
        Annotated[str, Field(pattern=r"^\w[\w-]{0,59}$")],
        Annotated[dict[str, JsonValue], BeforeValidator(lambda settings: settings or {})],
    ] = {}
    seeds: Annotated[list[Whole], Field(min_length=1)] = [1, 2, 3]


def _not_reserved(alias: object) -> object:
    """MLflow would say so only at promotion, after all the training."""
    if re.fullmatch(r"latest|v\d+", str(alias), re.IGNORECASE):
        raise ValueError("should not be latest or a version such as v1, which MLflow reserves")
    return alias


class MlflowConfig(Section):
    experiment: Text = "turncredit"
    model_name: Annotated[str, Field(pattern=r"^[\w.-]+$")] = "turncredit"
    alias: Annotated[str, Field(pattern=r"^[\w-]+$"), BeforeValidator(_not_reserved)] = "champion"
    approval: bool = False
    traces: bool | list[Text] = False


class GuardConfig(Section):
    data: Text | None = None
    columns: dict[Text, Text] | None = None
    env: Text | None = None
    benchmark: Text | None = None
    options: dict[str, JsonValue] | None = None
    margin: Share = 0.02


class RetrainConfig(Section):
    from_champion: bool = False
    skip_unchanged: bool = False


class Config(Section):
    model: Text
    env: EnvConfig
    method: Text = "grpo"
    seed: Whole = 1
    device: Literal["auto", "cpu", "cuda"] = "auto"
    precision: Literal["auto", "bf16", "fp32"] = "auto"
    resume_from: Text | None = None
    retention_days: Positive | None = None
    lora: LoraConfig | None = None
    vision: VisionConfig = VisionConfig()
    screen: ScreenConfig = ScreenConfig()
    sft: SftConfig = SftConfig()
    anchor: AnchorConfig = AnchorConfig()
    rollout: RolloutConfig = RolloutConfig()
    sampler: SamplerConfig = SamplerConfig()
    credit: CreditConfig = CreditConfig()
    train: TrainConfig = TrainConfig()
    evaluate: EvaluateConfig = EvaluateConfig()
    advise: AdviseConfig = AdviseConfig()
    study: StudyConfig = StudyConfig()
    guards: dict[Annotated[str, Field(pattern=r"^[\w-]{1,60}$")], GuardConfig] = {}
    retrain: RetrainConfig = RetrainConfig()
    mlflow: MlflowConfig = MlflowConfig()
    cluster: ClusterConfig = ClusterConfig()

    @property
    def model_is_registered(self) -> bool:
        return self.model.startswith("models:/")

    @property
    def uses_anchors(self) -> bool:
        return self.method == "toolanchor"

    @property
    def imitates_conversations(self) -> bool:
        """Whether the warm start learns from recordings, and not from the environment's demonstrations."""
        return bool(self.sft.data or (self.env.transcripts and self.sft.steps))

    @property
    def first_batch(self) -> RolloutConfig:
        """ToolAnchor's is a search for failures, so it has one episode of each of many tasks."""
        shape = {"tasks": self.anchor.tasks, "group_size": 1} if self.uses_anchors else {}
        return self.rollout.model_copy(update=shape)

    def guard_env(self, name: str) -> EnvConfig:
        """A guard set is played in the run's own environment, unless it names another."""
        guard = self.guards[name]
        own = guard.env in (None, self.env.name)
        shared = self.env.model_dump(include={"timeout_seconds", "retries", "calls_per_second", "code", "redact"})
        env = self.env if own else EnvConfig(name=guard.env or "", **shared)
        given = guard.model_dump(include={"options", "columns", "benchmark"}, exclude_none=True)
        return env.model_copy(update=given | {"data": guard.data, "only": {}})

    def flat(self) -> dict[str, Any]:
        """Every setting, by its dotted key. A file's text stands as its digest."""
        digests = {f"env.code.{file}": digest(text)[:12] for file, text in self.env.code.items()}
        return dict(flatten(self.model_dump(mode="json"))) | digests


def load_config(source: str | Path, overrides: Sequence[str] = ()) -> Config:
    """`source` is a YAML file or a bundled recipe's name. Each override is `a.b=value`."""
    return parse_config(_read(str(source)), str(source), overrides)


def config_text(config: Config, every_key: bool = True) -> str:
    """One line that `parse_config` reads back. It is JSON, with what YAML would fold or refuse escaped."""
    text = config.model_dump_json(exclude_unset=not every_key)
    return re.sub("[\x7f-\x9f\u2028\u2029\ufeff\ufffe\uffff]", lambda match: f"\\u{ord(match[0]):04x}", text)


def parse_config(text: str | bytes, where: str, overrides: Sequence[str] = ()) -> Config:
    settings = _parse(text, where)
    if not isinstance(settings, dict):
        raise TurncreditError(f"{where} must hold settings as 'key: value' lines")
    for override in overrides:
        _apply(settings, override)
    if too_deep(settings):
        raise TurncreditError(f"{where}: {TOO_DEEP}")
    try:
        config = Config.model_validate(settings)
    except ValidationError as error:
        problems = error.errors()
        # A misspelt key also shows up as a missing one, and the misspelling is the cause.
        raise TurncreditError(_explain(min(problems, key=lambda each: each["type"] != "extra_forbidden"))) from None
    if not (config.train.steps or config.uses_anchors):
        raise TurncreditError("train.steps: should be at least 1, but is 0; only toolanchor can do without RL")
    return config


def parse_overrides(overrides: Sequence[str]) -> dict[str, Any]:
    settings: dict[str, Any] = {}
    for override in overrides:
        _apply(settings, override)
    return settings


def differences(before: Config, after: Config) -> list[str]:
    old, new = before.flat(), after.flat()
    pairs = {key: (json.dumps(old.get(key)), json.dumps(new.get(key))) for key in sorted(old | new)}
    return [f"{key} was {was} and is now {now}" for key, (was, now) in pairs.items() if was != now]


def flatten(settings: dict[str, Any], prefix: str = "") -> Iterator[tuple[str, Any]]:
    for key, value in settings.items():
        if isinstance(value, dict):
            yield from flatten(value, f"{prefix}{key}.")
        else:
            yield f"{prefix}{key}", value


def _read(source: str) -> bytes:
    recipes = {each.name.removesuffix(".yaml"): each for each in (resources.files("turncredit") / "recipes").iterdir()}
    path = Path(expanduser(source))
    if not isfile(path) and source not in recipes:
        raise TurncreditError(f"{source} is neither a file nor a bundled recipe ({', '.join(sorted(recipes))})")
    with (path if path.is_file() else recipes[source]).open("rb") as file:
        data = file.read(MAX_CONFIG_BYTES + 1)
    if len(data) > MAX_CONFIG_BYTES:
        raise TurncreditError(f"{source} is over the limit of {MAX_CONFIG_BYTES:,} bytes for a config")
    return data


class _Loader(yaml.SafeLoader):
    """Refuses a repeated key, and reads numbers as people mean them: 1e-6 is a float, and 010 is ten."""

    def construct_mapping(self, node: yaml.MappingNode, deep: bool = False) -> Any:
        seen = set()
        for key, _ in node.value:
            if str(key.value) in seen:
                raise yaml.MarkedYAMLError(problem=f"{key.value} is set twice", problem_mark=key.start_mark)
            seen.add(str(key.value))
        return super().construct_mapping(node, deep)

    def construct_document(self, node: yaml.Node) -> Any:
        waiting = [node]
        for _ in range(MAX_CONFIG_VALUES):  # aliases can make a small file enormous, or endless
            if not waiting:
                return super().construct_document(node)
            value = waiting.pop().value
            for item in value if isinstance(value, list) else ():
                waiting += item if isinstance(item, tuple) else [item]
        raise yaml.MarkedYAMLError(problem=f"it holds over {MAX_CONFIG_VALUES:,} values", problem_mark=node.start_mark)

    def construct_text(self, node: yaml.ScalarNode) -> str:
        """JSON escapes an emoji as two halves, which YAML leaves apart."""
        return str(self.construct_scalar(node)).encode("utf-16", "surrogatepass").decode("utf-16")

    def construct_whole(self, node: yaml.ScalarNode) -> int | str:
        return int(node.value) if re.fullmatch(r"[-+]?\d[\d_]*", node.value) else str(node.value)


_Loader.add_implicit_resolver("tag:yaml.org,2002:float", re.compile(r"[-+]?\d+(\.\d*)?[eE][-+]?\d+$"), "-+0123456789")
_Loader.add_constructor("tag:yaml.org,2002:str", _Loader.construct_text)
_Loader.add_constructor("tag:yaml.org,2002:int", _Loader.construct_whole)
_Loader.add_constructor("tag:yaml.org,2002:timestamp", _Loader.construct_text)


def _parse(text: str | bytes, where: str) -> Any:
    try:
        return yaml.load(text, _Loader)
    except yaml.MarkedYAMLError as error:
        line = f", line {error.problem_mark.line + 1}" if error.problem_mark else ""
        raise TurncreditError(f"{where}{line}: {error.problem}") from None
    except RecursionError:
        raise TurncreditError(f"{where}: {TOO_DEEP}") from None
    except (LookupError, TypeError):
        raise TurncreditError(f"{where} has a value that does not fit its !! tag") from None
    except (yaml.YAMLError, ValueError) as error:
        raise TurncreditError(f"{where} is not YAML in UTF-8: {str(error).splitlines()[0]}") from None


def _apply(settings: dict[str, Any], override: str) -> None:
    key, equals, value = override.partition("=")
    if not equals:
        raise TurncreditError(f"--set {override}: write it as key=value")
    *parents, name = key.strip().split(".")
    for parent in parents:
        section = settings.get(parent) or {}
        if not isinstance(section, dict):
            raise TurncreditError(f"--set {override}: {parent} has no settings under it")
        settings[parent] = dict(section)  # a copy, in case a YAML alias shares it
        settings = settings[parent]
    settings[name] = _parse(value, f"--set {key}")


def _keys(section: type[BaseModel]) -> Iterator[str]:
    for name, field in section.model_fields.items():
        yield name
        for kind in (field.annotation, *get_args(field.annotation)):
            if isinstance(kind, type) and issubclass(kind, BaseModel):
                yield from (f"{name}.{key}" for key in _keys(kind))


def _explain(problem: Any) -> str:
    key = ".".join(map(str, problem["loc"]))
    if problem["type"] == "missing":
        return f"{key} is required"
    if problem["type"] != "extra_forbidden":
        return f"{key}: {problem['msg'].removeprefix('Value error, ')}, but is {problem['input']!r:.80}"
    known = list(_keys(Config))
    if key in known:
        return f"unknown key {key}; write it nested, as {key.replace('.', ': {')}: ...}}"
    misplaced = [each for each in known if each.rpartition(".")[2] == problem["loc"][-1]]
    return f"unknown key {key}; did you mean {difflib.get_close_matches(key, misplaced or known, 1, 0)[0]}?"
