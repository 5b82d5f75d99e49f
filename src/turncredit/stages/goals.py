"""What `prepare` adds for a pipeline that ends in a study or in advice, and not in a promotion."""

from turncredit.config import Config, RetrainConfig
from turncredit.errors import TurncreditError
from turncredit.stages.arms import plan_study, read_plan
from turncredit.stages.run import Run, store_of
from turncredit.tracking.store import open_store


def for_goal(config: Config, goal: str, uri: str) -> Config:
    """Refuses a folder that holds work towards another goal. Only training can be skipped as unchanged."""
    store = store_of(uri)
    if goal not in ("train", "study", "advise"):
        raise TurncreditError(f"goal should be train, study or advise, but is {goal!r}")
    if goal == "train":
        if read_plan(open_store(uri)):
            raise TurncreditError(f"{uri} holds a study; use another --out")
        return config
    if store.has("rollout"):
        raise TurncreditError(f"{uri} holds a training run, whose summary this would replace; use another --out")
    if goal == "study" and store.has("prepare") and (began := Run.open(uri).facts["store"]) != uri:
        raise TurncreditError(f"this study began at {began}, and its arms can only go on from there")
    return config.model_copy(update={"retrain": RetrainConfig(from_champion=config.retrain.from_champion)})


def plan_goal(run: Run, goal: str, config: Config) -> None:
    """Refuses now what would fail after the warm start."""
    if goal == "study":
        plan_study(run, config.study)
    elif goal == "advise":
        from turncredit.stages.advise import plan_advice

        plan_advice(run, config.advise)
