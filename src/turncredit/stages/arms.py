"""A study's plan: its arms, each with the whole config that it runs."""

from turncredit.config import Config, StudyConfig, differences
from turncredit.episodes.files import read_stored
from turncredit.errors import TurncreditError
from turncredit.stages.run import FORMAT, Record, Run, store_of
from turncredit.tracking.store import Store, to_json

PLAN = "study.json"


def plan_study(run: Run, settings: StudyConfig) -> Record:
    """`settings` may have other arms and seeds than the study began with. Finished ones stay in it.

    All methods take one seed before the next.
    """
    from turncredit.stages.candidates import BY_TURN, fitting, own_name

    config = run.config.model_copy(update={"study": StudyConfig()})
    defaults = (*BY_TURN, "critical-state", own_name(config))
    fit, unfit = fitting(config, run.task_set(), settings.arms, defaults, "study.arms")
    arms = {
        f"{_folder_name(name)}-{seed}": {"name": name, "config": each.model_dump(mode="json") | {"seed": seed}}
        for seed in settings.seeds
        for name, each in fit.items()
    }
    for folder, earlier in (read_plan(run.home) or {"arms": {}})["arms"].items():
        if not (store := store_of(run.home.uri(f"arms/{folder}"))).has("prepare"):
            continue
        if folder in arms:
            configs = (Config.model_validate(each["config"]) for each in (earlier, arms[folder]))
            if changed := differences(*configs):
                raise TurncreditError(f"the arm {folder} has begun, and {'; '.join(changed)}; give it another name")
        elif store.has("evaluate-final"):
            arms[folder] = earlier
    if len(arms) < 2:
        raise TurncreditError("a study needs two runs or more; add to study.arms or study.seeds")
    run.home.write(PLAN, to_json(plan := {"format": FORMAT, "arms": arms, "left_out": unfit}))
    return plan


def read_plan(home: Store) -> Record | None:
    """None for a run that is no study."""
    return {"format": FORMAT} | read_stored(home.uri(PLAN), data, FORMAT) if (data := home.read(PLAN)) else None


def _folder_name(name: str) -> str:
    return "".join(letter if letter.isalnum() or letter in "-_" else "_" for letter in name)
