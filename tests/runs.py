"""The stages, called as plain functions in the pipeline's order."""

from contextlib import chdir
from pathlib import Path

from safetensors.torch import load_file

from toy_envs import settings
from turncredit.config import load_config
from turncredit.kubeflow.local import run_pipeline
from turncredit.sampling.shard import Shard, shard_names
from turncredit.stages import progress
from turncredit.stages.evaluate import evaluate, evaluate_shard
from turncredit.stages.grpo import grpo
from turncredit.stages.prepare import prepare
from turncredit.stages.promote import promote
from turncredit.stages.rollout import rollout, rollout_shard
from turncredit.stages.sft import sft
from turncredit.training.hub import fetch_model

LEARNS = {"train__steps": 25, "train__learning_rate": 5e-3, "train__kl": 0.01, "train__checkpoint_seconds": 999}


def prepared(out, model, job="", **changes):
    return prepare(load_config("demo", settings(model, **changes)), str(out), job)


def whole_pipeline(out, model, **changes):
    with chdir(Path(__file__).parent):  # where its processes find toy_envs
        return run_pipeline(load_config("demo", settings(model, **changes)), out)


def begin(out, model, shards=1, **changes):
    """A run that is ready for `grpo`."""
    run = prepared(out, model, **changes)
    sft(run)
    for shard in shard_names(shards):
        rollout_shard(run, Shard.parse(shard))
    rollout(run, shard_names(shards))
    return run


def warmed(out, model, environment):
    """A model that has learned an environment's demonstrations."""
    run = prepared(out, model, env__name=environment, sft="{steps: 80, tasks: 4, samples: 2, learning_rate: 4e-3}")
    sft(run)
    return run.start


def train(run):
    grpo(run)
    return run


def evaluate_roles(run, *roles, shards=1):
    for role in roles:
        for shard in shard_names(shards):
            evaluate_shard(run, role, Shard.parse(shard))
        evaluate(run, role, shard_names(shards))


def evaluated(run, shards=1):
    evaluate_roles(train(run), "baseline", "champion", "final", shards=shards)
    return run


def finish(run, shards=1):
    return promote(evaluated(run, shards))["summary"]


def weights(model):
    return load_file(next(Path(fetch_model(str(model))).glob("*.safetensors")))


def history(run):
    return [
        step | dict.fromkeys(["seconds", "credit/seconds", "credit/share"], 0) for step in run.record("grpo")["history"]
    ]


def take_step(agent, feed, step, learning_rate):
    agent.serving.publish(step)
    return agent.update(feed.take(step), step, learning_rate) | feed.metrics


def saved_steps(run, stage="grpo"):
    """Those that have a checkpoint."""
    return [int(name.split("step-")[1][:8]) for name in run.store.names(f"checkpoints/{stage}") if "step-" in name]


def after_each_step(monkeypatch, action):
    finish_step = progress.Progress.finish_step

    def hooked(self, *arguments):
        finish_step(self, *arguments)
        action(self.step)

    monkeypatch.setattr(progress.Progress, "finish_step", hooked)
