"""One thin component for each stage. KFP runs each function's source on its own, so its imports are inside it.

Components pass the run's URI as text. KFP's launcher would copy an artifact in and out of each Pod, whole, and would
keep nothing of a Pod that failed.

A GPU stage takes its resources as inputs too. KFP passes only a task's inputs into a loop, a condition or an exit
handler, and would otherwise leave those references dangling.
"""

from typing import NamedTuple

from kfp import dsl
from kfp.dsl import HTML, Markdown, Metrics, Model, Output

from turncredit.kubeflow.site import Site

component = dsl.component(base_image=Site.image, install_kfp_package=False)


@component
def prepare(
    metrics: Output[Metrics],
    summary: Output[Markdown],
    job: str,
    config: str = "demo",
    model: str = "",
    data: str = "",
    overrides: str = "",
    model_name: str = "",
    from_champion: bool = False,
    skip_unchanged: bool = False,
    gpus: str = "1",
    shards: int = 1,
    memory: str = "64Gi",
    secret: str = "turncredit-tools",
    out: str = "",
    gpu_image: str = "",
    image: str = "",
    method: str = "",
    goal: str = "train",
) -> NamedTuple(  # type: ignore[valid-type]
    "Plan",
    run=str,
    Output=bool,  # whether to train: kfp.local reads a condition only from an output of this name
    warm_start=bool,
    screen_sft=bool,
    screen_rl=bool,
    rollout_shards=list,
    evaluate_shards=list,
    arm_shards=list,
    shard_gpus=str,
    cpus=str,
    selector=dict,
    tolerations=list,
    nodes=str,
    train_gpus=str,
    train_cpus=str,
    train_memory=str,
    train_image=str,
    train_selector=dict,
    train_tolerations=list,
    audit_gpus=str,
    audit_cpus=str,
    audit_memory=str,
    audit_image=str,
    audit_selector=dict,
    audit_tolerations=list,
):
    """Checks the config and the services, and pins the model, the tasks and the champion.

    Args:
        metrics: How many tasks each set has.
        summary: What was pinned.
        job: The pipeline run's id: pass dsl.PIPELINE_JOB_ID_PLACEHOLDER.
        config: A bundled recipe's name, an s3:// URI of a YAML file, or the settings themselves in braces.
        model: Replaces the config's model.
        data: Replaces the config's env.data.
        overrides: Settings to change, as in: train.steps=50 lora.rank=16
        model_name: Replaces the config's mlflow.model_name.
        from_champion: Start from the champion, if there is one.
        skip_unchanged: Skip the run if the same data, config and code were tried before.
        gpus: GPUs for a training stage, over all its nodes.
        shards: Pods for rollout and for each evaluation.
        memory: The memory that a GPU stage requests.
        secret: The name of the tools' Secret.
        out: Where to store the run. The same place resumes it.
        gpu_image: The GPU stages' image.
        image: The CPU stages' image, in which a TrainJob is launched.
        method: The one credit method that this pipeline is for, if there is one.
        goal: What follows: train, study or advise.

    Returns:
        The run's URI; whether to train, to warm-start and to screen; the shards; and the GPU stages' placement.
    """
    from collections import namedtuple

    from turncredit.kubeflow import pod

    with pod.entered():
        from turncredit.errors import TurncreditError
        from turncredit.kubeflow import form, nodes
        from turncredit.sampling.shard import shard_names
        from turncredit.stages.arms import read_plan
        from turncredit.stages.prepare import prepare
        from turncredit.tracking.results import read_summary
        from turncredit.tracking.store import open_store

        form.check_resources(gpus, shards, memory, secret)
        uri = pod.run_uri(out, job)
        fields: dict[str, str | bool] = {"model": model, "env.data": data, "mlflow.model_name": model_name}
        fields |= {"retrain.from_champion": from_champion, "retrain.skip_unchanged": skip_unchanged}
        settings = form.form_config(config, overrides, fields, gpus)
        settings = form.for_method(settings, method) if goal == "train" else settings
        plan = nodes.placement(settings, int(gpus), shards, memory, image, gpu_image)
        if plan["nodes"] and goal == "study":
            raise TurncreditError("each arm of a study trains on one node; ask for fewer GPUs, and unset cluster.queue")
        if plan["nodes"]:
            from turncredit.kubeflow.cluster import Cluster

            Cluster().check()
        run = prepare(settings, uri, job, gpu_image, goal=goal)
        home = open_store(uri)
        record = run.record("prepare") if run else {"note": f"skipped: {read_summary(home)['reason']}"}
        pod.show(run, {"prepare": record}, metrics, summary)
        plan |= {"run": uri, "Output": bool(run), "warm_start": bool(run and run.warm_start)}
        plan |= {f"screen_{purpose}": bool(run and run.screens(purpose)) for purpose in ("sft", "rl")}
        shards = plan.pop("shards")
        plan["rollout_shards"] = shard_names(min(shards, settings.first_batch.tasks))
        plan["evaluate_shards"] = shard_names(min(shards, settings.evaluate.tasks))
        arms = len(study["arms"]) if (study := read_plan(home)) else 1
        plan["arm_shards"] = shard_names(min(arms, nodes.arms_at_once(settings, int(gpus), shards)))
    return namedtuple("Plan", plan)(**plan)


@component
def screen(
    run: str,
    metrics: Output[Metrics],
    summary: Output[Markdown],
    before: str = "rl",
    gpus: str = "",
    cpus: str = "",
    memory: str = "",
) -> None:
    """Drops the warm-start samples whose calls fail or are not needed, or the tasks that are already always solved.

    Args:
        run: The prepared run.
        before: sft for the first of those, and rl for the second, which follows the warm start.
        metrics: How many it kept, and how many it dropped for each reason.
        summary: The same, in words.
        gpus: The task's GPU limit, if that is a parameter.
        cpus: The task's CPU request, if that is a parameter.
        memory: The task's memory request, if that is a parameter.
    """
    from turncredit.kubeflow import pod

    with pod.entered():
        from turncredit.stages.run import Run
        from turncredit.stages.screen import screen

        opened = Run.open(run)
        pod.show(opened, {f"screen-{before}": screen(opened, before)}, metrics, summary)


@component
def sft(
    run: str,
    metrics: Output[Metrics],
    summary: Output[Markdown],
    gpus: str = "",
    cpus: str = "",
    memory: str = "",
    nodes: str = "",
    anchors: bool = False,
) -> None:
    """Warm-starts the model on demonstrations, or trains it on ToolAnchor's anchors.

    Args:
        run: The prepared run.
        metrics: Those of the last step.
        summary: How it went.
        gpus: The task's GPU limit, if that is a parameter.
        cpus: The task's CPU request, if that is a parameter.
        memory: The task's memory request, if that is a parameter.
        nodes: Prepare's nodes. If there are any, this task only launches a TrainJob on them, and follows it.
        anchors: Train on the anchors that verify kept, and on no other turn.
    """
    from turncredit.kubeflow import pod

    with pod.entered():
        from turncredit.stages.anchor_sft import anchor_sft
        from turncredit.stages.run import Run
        from turncredit.stages.sft import sft

        opened = Run.open(run)
        stage, train = ("anchor-sft", anchor_sft) if anchors else ("sft", sft)
        due = opened.has_anchors if anchors else opened.warm_start
        if nodes and due:
            from turncredit.kubeflow.launcher import on_nodes

            on_nodes(opened, stage, nodes)
        pod.show(opened, {stage: train(opened)}, metrics, summary)


@component
def rollout_shard(
    run: str,
    metrics: Output[Metrics],
    summary: Output[Markdown],
    shard: str = "1-of-1",
    gpus: str = "",
    cpus: str = "",
    memory: str = "",
) -> None:
    """Samples a share of the first batch with the starting policy.

    Args:
        run: The prepared run.
        metrics: How many groups it played.
        summary: How it went.
        shard: One of prepare's rollout_shards.
        gpus: The task's GPU limit, if that is a parameter.
        cpus: The task's CPU request, if that is a parameter.
        memory: The task's memory request, if that is a parameter.
    """
    from turncredit.kubeflow import pod

    with pod.entered():
        from turncredit.sampling.shard import Shard
        from turncredit.stages.rollout import rollout_shard
        from turncredit.stages.run import Run

        opened = Run.open(run)
        pod.show(opened, {"rollout": rollout_shard(opened, Shard.parse(shard))}, metrics, summary)


@component
def rollout(run: str, shards: list[str], metrics: Output[Metrics], summary: Output[Markdown]) -> None:
    """Merges the first batch, and fails if there is nothing to learn from it.

    Args:
        run: The prepared run.
        shards: The shards that were played.
        metrics: The batch's reward, success, turns and calls.
        summary: How it went.
    """
    from turncredit.kubeflow import pod

    with pod.entered():
        from turncredit.stages.rollout import rollout
        from turncredit.stages.run import Run

        opened = Run.open(run)
        pod.show(opened, {"rollout": rollout(opened, shards)}, metrics, summary)


@component
def score(
    run: str, metrics: Output[Metrics], summary: Output[Markdown], gpus: str = "", cpus: str = "", memory: str = ""
) -> None:
    """Gathers the method's evidence on the first batch, shows its credit, and fails if there is nothing to learn.

    Args:
        run: The prepared run, after rollout.
        metrics: The method's diagnostics.
        summary: One group's advantages, turn by turn.
        gpus: The task's GPU limit, if that is a parameter.
        cpus: The task's CPU request, if that is a parameter.
        memory: The task's memory request, if that is a parameter.
    """
    from turncredit.kubeflow import pod

    with pod.entered():
        from turncredit.stages.run import Run
        from turncredit.stages.score import score

        opened = Run.open(run)
        pod.show(opened, {"score": score(opened)}, metrics, summary)


@component
def diagnose(
    run: str, metrics: Output[Metrics], summary: Output[Markdown], gpus: str = "", cpus: str = "", memory: str = ""
) -> bool:
    """Finds the turn that Critical-State RL should train, by nested sampling.

    Args:
        run: The prepared run, after rollout.
        metrics: Each candidate's trainability and headroom, and the samples used.
        summary: Which turn to train, and why.
        gpus: The task's GPU limit, if that is a parameter.
        cpus: The task's CPU request, if that is a parameter.
        memory: The task's memory request, if that is a parameter.

    Returns:
        Whether there is a turn to train.
    """
    from turncredit.kubeflow import pod

    with pod.entered():
        from turncredit.stages.diagnose import diagnose
        from turncredit.stages.run import Run

        record = diagnose(opened := Run.open(run))
        pod.show(opened, {"diagnose": record}, metrics, summary)
    return bool(record["turn"])


@component
def audit(
    run: str, metrics: Output[Metrics], summary: Output[Markdown], gpus: str = "", cpus: str = "", memory: str = ""
) -> None:
    """Has ToolAnchor's teachers propose an anchor for each failure in the first batch.

    Args:
        run: The prepared run, after rollout.
        metrics: Failures, proposals and the tokens spent.
        summary: Why the other failures led to no proposal.
        gpus: The task's GPU limit, if that is a parameter. Only a local teacher needs one.
        cpus: The task's CPU request, if that is a parameter.
        memory: The task's memory request, if that is a parameter.
    """
    from turncredit.kubeflow import pod

    with pod.entered():
        from turncredit.stages.audit import audit
        from turncredit.stages.run import Run

        opened = Run.open(run)
        pod.show(opened, {"audit": audit(opened)}, metrics, summary)


@component
def verify(
    run: str, metrics: Output[Metrics], summary: Output[Markdown], gpus: str = "", cpus: str = "", memory: str = ""
) -> bool:
    """Resumes the student from each proposed anchor, and keeps those to which it owes a success.

    Args:
        run: The prepared run, after audit.
        metrics: The funnel's counts.
        summary: The funnel, with the reasons for rejection.
        gpus: The task's GPU limit, if that is a parameter.
        cpus: The task's CPU request, if that is a parameter.
        memory: The task's memory request, if that is a parameter.

    Returns:
        Whether any anchor survived.
    """
    from turncredit.kubeflow import pod

    with pod.entered():
        from turncredit.stages.run import Run
        from turncredit.stages.verify import verify

        opened = Run.open(run)
        pod.show(opened, {"verify": verify(opened)}, metrics, summary)
    return opened.has_anchors


@component
def grpo(
    run: str,
    metrics: Output[Metrics],
    summary: Output[Markdown],
    gpus: str = "",
    cpus: str = "",
    memory: str = "",
    nodes: str = "",
) -> None:
    """Trains by reinforcement learning, from its last checkpoint if it has one.

    Args:
        run: The prepared run, after rollout.
        metrics: Those of the last step.
        summary: How it went.
        gpus: The task's GPU limit, if that is a parameter.
        cpus: The task's CPU request, if that is a parameter.
        memory: The task's memory request, if that is a parameter.
        nodes: Prepare's nodes. If there are any, this task only launches a TrainJob on them, and follows it.
    """
    from turncredit.kubeflow import pod

    with pod.entered():
        from turncredit.stages.grpo import grpo
        from turncredit.stages.run import Run

        opened = Run.open(run)
        if nodes:
            from turncredit.kubeflow.launcher import on_nodes

            on_nodes(opened, "grpo", nodes)
        pod.show(opened, {"grpo": grpo(opened)}, metrics, summary)


@component
def evaluate_shard(
    run: str,
    roles: str,
    metrics: Output[Metrics],
    summary: Output[Markdown],
    shard: str = "1-of-1",
    gpus: str = "",
    cpus: str = "",
    memory: str = "",
) -> None:
    """Plays a share of the held-out tasks and of each guard set.

    Args:
        run: The prepared run.
        roles: The models to play them with: "baseline champion" before training, perhaps "anchored", and "final".
        metrics: How many episodes it played.
        summary: How it went.
        shard: One of prepare's evaluate_shards.
        gpus: The task's GPU limit, if that is a parameter.
        cpus: The task's CPU request, if that is a parameter.
        memory: The task's memory request, if that is a parameter.
    """
    from turncredit.kubeflow import pod

    with pod.entered():
        from turncredit.sampling.shard import Shard
        from turncredit.stages.evaluate import evaluate_shard
        from turncredit.stages.run import Run

        opened = Run.open(run)
        records = {role: evaluate_shard(opened, role, Shard.parse(shard)) for role in roles.split()}
        pod.show(opened, records, metrics, summary)


@component
def evaluate(run: str, roles: str, shards: list[str], metrics: Output[Metrics], summary: Output[Markdown]) -> None:
    """Merges an evaluation.

    Args:
        run: The prepared run.
        roles: The same as its shards were given.
        shards: The shards that were played.
        metrics: Success, reward, errors, turns and calls.
        summary: How it went.
    """
    from turncredit.kubeflow import pod

    with pod.entered():
        from turncredit.stages.evaluate import evaluate
        from turncredit.stages.run import Run

        opened = Run.open(run)
        pod.show(opened, {role: evaluate(opened, role, shards) for role in roles.split()}, metrics, summary)


@component
def package(
    run: str, metrics: Output[Metrics], summary: Output[Markdown], gpus: str = "", cpus: str = "", memory: str = ""
) -> None:
    """Merges the trained model into bf16, with what a server needs. It takes memory for the model, and no GPU.

    Args:
        run: The prepared run, after its final evaluation.
        metrics: The model's size.
        summary: What it holds.
        gpus: The task's GPU limit, if that is a parameter.
        cpus: The task's CPU request, if that is a parameter.
        memory: The task's memory request, if that is a parameter.
    """
    from turncredit.kubeflow import pod

    with pod.entered():
        from turncredit.stages.package import package
        from turncredit.stages.run import Run

        opened = Run.open(run)
        pod.show(opened, {"package": package(opened)}, metrics, summary)


@component
def promote(
    run: str, metrics: Output[Metrics], summary: Output[Markdown], report: Output[HTML], model: Output[Model]
) -> NamedTuple("Promotion", registered=str, promoted=bool):  # type: ignore[valid-type]
    """Registers the model, and moves the alias if it beats the champion.

    Args:
        run: The prepared run, after its three evaluations.
        metrics: The gain and its interval.
        summary: The verdict.
        report: The run's report.
        model: Its metadata say where the model is. It holds no weights.

    Returns:
        The model's URI in the registry, and whether the alias moved.
    """
    from collections import namedtuple
    from pathlib import Path

    from turncredit.kubeflow import pod

    with pod.entered():
        from turncredit.stages.promote import promote
        from turncredit.stages.report import public_report
        from turncredit.stages.run import Run

        opened = Run.open(run)
        record = promote(opened)
        result = record["summary"]
        pod.show(opened, {"promote": record | {"note": f"{record['note']}: {result['reason']}"}}, metrics, summary)
        Path(report.path).write_bytes(public_report(opened, result))
        Path(model.path).write_text(result["registered"])
        model.metadata.update(registered=result["registered"], location=result["model"])
    outputs = {name: result[name] for name in ("registered", "promoted")}
    return namedtuple("Promotion", outputs)(**outputs)


@component
def advise(
    run: str, metrics: Output[Metrics], summary: Output[Markdown], gpus: str = "", cpus: str = "", memory: str = ""
) -> None:
    """Estimates each turn's true advantage by forking, and ranks the credit methods by how well they agree with it.

    Args:
        run: The prepared run, after any warm start.
        metrics: Each method's agreement.
        summary: The ranking, with intervals and costs.
        gpus: The task's GPU limit, if that is a parameter.
        cpus: The task's CPU request, if that is a parameter.
        memory: The task's memory request, if that is a parameter.
    """
    from turncredit.kubeflow import pod

    with pod.entered():
        from turncredit.stages.advise import advise
        from turncredit.stages.run import Run

        opened = Run.open(run)
        pod.show(opened, {"advise": advise(opened)}, metrics, summary)


@component
def arms(
    run: str,
    metrics: Output[Metrics],
    summary: Output[Markdown],
    shard: str = "1-of-1",
    gpus: str = "",
    cpus: str = "",
    memory: str = "",
) -> None:
    """Trains and evaluates a share of a study's arms, one after another. It keeps those that have finished.

    Args:
        run: The run that was prepared as a study, after its baseline's evaluation.
        metrics: Each arm's held-out success.
        summary: How it went.
        shard: One of prepare's arm_shards.
        gpus: The task's GPU limit, if that is a parameter.
        cpus: The task's CPU request, if that is a parameter.
        memory: The task's memory request, if that is a parameter.
    """
    from turncredit.kubeflow import pod

    with pod.entered():
        from turncredit.sampling.shard import Shard
        from turncredit.stages.run import Run
        from turncredit.stages.study import run_arms

        opened = Run.open(run)
        pod.show(opened, {"arms": run_arms(opened, Shard.parse(shard))}, metrics, summary)


@component
def compare(run: str, metrics: Output[Metrics], summary: Output[Markdown], report: Output[HTML]) -> None:
    """Compares a study's arms.

    Args:
        run: The study.
        metrics: Each method's held-out success.
        summary: The paired differences, and the tokens and time that each method took.
        report: The same, with plots.
    """
    from pathlib import Path

    from turncredit.kubeflow import pod

    with pod.entered():
        from turncredit.stages.compare import conclude_study
        from turncredit.stages.run import Run

        opened = Run.open(run)
        pod.show(opened, {"compare": conclude_study(opened)}, metrics, summary)
        Path(report.path).write_bytes(opened.home.read("comparison.html") or b"")


@component
def conclude(job: str, metrics: Output[Metrics], summary: Output[Markdown], out: str = "", goal: str = "train") -> None:
    """The exit task. Marks an unfinished run as failed, and deletes old runs' checkpoints and expired episodes.

    Args:
        job: The pipeline run's id: pass dsl.PIPELINE_JOB_ID_PLACEHOLDER.
        metrics: Whether the run succeeded.
        summary: How the run ended.
        out: The same as prepare was given.
        goal: The same as prepare was given.
    """
    from turncredit.kubeflow import pod

    with pod.entered():
        from turncredit.stages.conclude import conclude
        from turncredit.stages.expiry import expiry_note
        from turncredit.tracking import links

        uri = pod.run_uri(out, job)
        record = conclude(uri, job, goal)
        if links.in_pod() and record.get("metrics") == {"succeeded": 0}:
            from turncredit.kubeflow.launcher import remove_jobs

            remove_jobs(uri)
        record["note"] += expiry_note(uri, every_run=not out.strip())
        if not out.strip():
            from turncredit.stages.retention import prune_note

            record["note"] += prune_note(pod.runs_root())
        pod.show(None, {"conclude": record}, metrics, summary)
