"""The pipelines. Each DAG is written once, and the same one runs on a laptop."""

from functools import partial
from typing import Any

from kfp import dsl

from turncredit.credit.catalog import SCORED
from turncredit.kubeflow import components
from turncredit.kubeflow.site import Site
from turncredit.kubeflow.tasks import Place

TITLES = {
    "grpo": "GRPO",
    "turnsight": "TurnSight",
    "tcpo": "TCPO",
    "taco": "TACO",
    "critical-state": "Critical-State RL",
    "toolanchor": "ToolAnchor",
}
# These two train no model to promote. Each takes any method's config.
GOALS = {
    "study": "Trains with several credit methods and seeds from one warm start, and compares them.",
    "advise": "Ranks the credit methods by how well they find each turn's true advantage, before any training.",
}
PIPELINES = (*TITLES, *GOALS)
_PLACE = ("gpus", "cpus", "memory", "image", "selector", "tolerations")


def build_pipeline(site: Site, method: str = "grpo") -> Any:
    """Each method but GRPO has stages of its own between the first batch and training."""
    goal = method if method in GOALS else "train"
    own = "" if method in ("grpo", *GOALS) else method  # the one method that it runs, if it is tied to one
    recipe = "study" if method in GOALS else f"demo-{own}" if own else "demo"
    warm_start = _if_needed(site, "warm-start", components.sft, anchors=False)
    anchor_sft = _if_needed(site, "anchor-sft", components.sft, anchors=True)
    screens = {each: _if_needed(site, f"screen-{each}", components.screen, before=each) for each in ("sft", "rl")}
    about = GOALS.get(method) or (
        f"Trains a tool-using agent by {TITLES[method]}, and promotes it if it beats the champion on held-out tasks."
    )

    @dsl.pipeline(name=f"turncredit-{method}", description=about)
    def pipeline(
        config: str = recipe,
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
        image: str = site.image,
        gpu_image: str = site.gpu_image,
    ) -> None:
        """The run form.

        Args:
            config: A bundled recipe's name, or the s3:// URI of a YAML file.
            model: A hub name, an s3:// URI or models:/NAME@ALIAS. Empty takes the config's.
            data: The s3:// URI of a file or a prefix of tasks. Empty takes the config's.
            overrides: Settings to change, as in: train.steps=50 lora.rank=16
            model_name: The name to register the model under. Empty takes the config's.
            from_champion: Start from that name's champion, if there is one. Set it for a recurring run.
            skip_unchanged: Skip the run if the same data, config and code were tried before.
            gpus: GPUs for a training stage; more than a node has make it a TrainJob. 0 runs everything on CPU nodes.
            shards: Pods for rollout and each evaluation, each with one GPU or vLLM replica; or a study's arms at once.
            memory: The memory that each GPU stage requests.
            secret: A Secret whose keys your tools get as variables. Not empty, and with no dot in its name.
            out: The s3:// URI of an earlier run, to resume it. Empty starts a new one.
            image: The image for CPU stages.
            gpu_image: The image for GPU stages.
        """
        place, job = Place(site, image, secret), dsl.PIPELINE_JOB_ID_PLACEHOLDER
        conclude = Place(site, image, None).cpu(components.conclude(job=job, out=out, goal=goal), retry=False)
        with dsl.ExitHandler(conclude, name="run"):
            form = {"config": config, "model": model, "data": data, "overrides": overrides, "model_name": model_name}
            switches = {"from_champion": from_champion, "skip_unchanged": skip_unchanged}
            pods = {"gpus": gpus, "shards": shards, "memory": memory, "secret": secret, "gpu_image": gpu_image}
            plan = place.cpu(
                components.prepare(job=job, out=out, image=image, method=own, goal=goal, **form, **switches, **pods),
                retry=False,
            ).outputs
            run = plan["run"]
            needs = {"run": run, "image": gpu_image, "memory": memory}
            needs |= {key: plan[key] for key in ("cpus", "selector", "tolerations")}
            on_gpu: Any = partial(place.gpu, **needs)
            # For a TrainJob these describe its launcher, which holds no GPU.
            training = {key: plan[f"train_{key}"] for key in _PLACE} | {"run": run, "nodes": plan["nodes"]}

            def sharded(after: Any, play: Any, merge: Any, shards: Any, name: str, **inputs: str) -> Any:
                with dsl.ParallelFor(shards) as shard:
                    played = on_gpu(play, gpus=plan["shard_gpus"], shard=shard, **inputs).after(after)
                return place.cpu(merge(run=run, shards=shards, **inputs)).after(played).set_display_name(name)

            def sft(supervised: Any, needed: Any) -> Any:
                return supervised(needed=needed, secret=secret, **training).set_caching_options(False)

            def screen(before: str) -> Any:
                inputs = needs | {"needed": plan[f"screen_{before}"], "gpus": plan["shard_gpus"], "nodes": ""}
                return screens[before](secret=secret, **inputs).set_caching_options(False)

            evaluation = components.evaluate_shard, components.evaluate, plan["evaluate_shards"]

            def study_after(ready: Any) -> None:
                before = sharded(ready, *evaluation, "evaluate-start", roles="baseline")
                with dsl.ParallelFor(plan["arm_shards"]) as shard:
                    trained = on_gpu(components.arms, gpus=plan["train_gpus"], shard=shard).after(before)
                place.cpu(components.compare(run=run)).after(trained)

            def train_after(ready: Any, roles: str = "baseline champion") -> None:
                before = sharded(ready, *evaluation, "evaluate-start", roles=roles)
                train = place.gpu(components.grpo, **training).after(before)
                final = sharded(train, *evaluation, "evaluate-final", roles="final")
                packaged = on_gpu(components.package, gpus="0").after(final)
                place.cpu(components.promote(run=run)).after(packaged)

            def method_after(start: Any) -> None:
                batch = sharded(start, components.rollout_shard, components.rollout, plan["rollout_shards"], "rollout")
                if method in SCORED:
                    train_after(on_gpu(components.score, gpus=plan["shard_gpus"]).after(batch))
                elif method == "critical-state":
                    found = on_gpu(components.diagnose, gpus=plan["shard_gpus"]).after(batch)
                    with dsl.If(found.outputs["Output"] == True, name="if-trainable"):  # noqa: E712
                        train_after(found)
                elif method == "toolanchor":
                    audit = place.gpu(components.audit, run=run, **{key: plan[f"audit_{key}"] for key in _PLACE})
                    kept = on_gpu(components.verify, gpus=plan["shard_gpus"]).after(audit.after(batch))
                    train_after(sft(anchor_sft, kept.outputs["Output"]), "baseline champion anchored")
                else:
                    train_after(batch)

            with dsl.If(plan["Output"] == True, name="train"):  # noqa: E712
                samples = screen("sft")
                warmed = sft(warm_start, plan["warm_start"]).after(samples)
                start = screen("rl").after(warmed)
                if goal == "advise":
                    on_gpu(components.advise, gpus=plan["shard_gpus"]).after(start)
                else:
                    (study_after if goal == "study" else method_after)(start)

    return pipeline


def _if_needed(site: Site, name: str, component: Any, **fixed: Any) -> Any:
    """A pipeline of its own, because no task may wait for one that is inside a condition."""

    @dsl.pipeline(name=name)
    def optional(
        needed: bool,
        run: str,
        image: str,
        secret: str,
        gpus: str,
        cpus: str,
        memory: str,
        nodes: str,
        selector: dict[str, str],
        tolerations: list[dict[str, str]],
    ) -> None:
        with dsl.If(needed == True, name="if-needed"):  # noqa: E712 (it builds an expression)
            inputs = {"run": run, "gpus": gpus, "cpus": cpus, "memory": memory}
            inputs |= {"nodes": nodes} if component is components.sft else {}
            Place(site, image, secret).gpu(component, image, selector, tolerations, **inputs, **fixed)

    return optional


def pipeline_for(method: str) -> str:
    return method if method in TITLES else "grpo"
