"""What `prepare` adds for a pipeline that ends in a study or in advice, and not in a promotion."""

from turncredit.config import StudyConfig
from turncredit.errors import TurncreditError
from turncredit.stages.run import Run, reporting, store_of


def check_goal(goal: str, uri: str, several_nodes: bool) -> None:
    if goal == "train":
        return
    with reporting("prepare"):
        if goal not in ("study", "advise"):
            raise TurncreditError(f"goal should be train, study or advise, but is {goal!r}")
        if goal == "study" and several_nodes:
            raise TurncreditError("each arm of a study trains on one node; ask for fewer GPUs, and unset cluster.queue")
        if store_of(uri).has("rollout"):
            raise TurncreditError(f"{uri} holds a training run, whose summary this would replace; use another --out")


def plan_goal(run: Run, goal: str, study: StudyConfig) -> int:
    """Refuses now what would fail after the warm start. Returns how many arms there are."""
    if goal == "train":
        return 1
    from turncredit.stages.advise import advised_methods
    from turncredit.stages.arms import plan_study

    with reporting("prepare"):
        if goal == "study":
            return len(plan_study(run, study)["arms"])
        advised_methods(run)
    return 1
