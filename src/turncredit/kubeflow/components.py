"""One thin component for each stage. Artifacts point into the run's store, so a stage's work outlives its Pod.

KFP runs each function's source on its own, so its imports are inside it.
"""

from kfp import dsl
from kfp.dsl import Artifact, Dataset, Input, Metrics, Model, Output

component = dsl.component(base_image="turncredit-python:latest", install_kfp_package=False)


@component
def prepare(config: str, overrides: str, out: str, run: Output[Artifact], champion: Output[Model]) -> None:
    """Validates the config, and pins the model, the tasks and the champion.

    Args:
        config: A bundled recipe's name, or the path of a YAML file.
        overrides: Settings to change, as one `a.b=value` a line.
        out: The run's folder. Giving the same one again resumes the run.
        run: The prepared run, which every other component takes.
        champion: The model to beat: the alias's holder, or else the input model.
    """
    from turncredit.stages.prepare import prepare
    from turncredit.stages.run import Run

    run.uri = prepare(config, [line for line in overrides.splitlines() if line.strip()], out)
    champion.uri = Run.open(run.uri).champion


@component
def sft(run: Input[Artifact], model: Output[Model]) -> None:
    """Warm-starts the model on the environment's demonstrations.

    Args:
        run: The prepared run.
        model: The starting policy: the input model itself if there is no warm start.
    """
    from turncredit.stages.sft import sft

    model.uri = sft(run.uri)


@component
def rollout(run: Input[Artifact], model: Input[Model], batch: Output[Dataset]) -> None:
    """Samples the first batch, and fails if there is nothing to learn from it.

    Args:
        run: The prepared run.
        model: The starting policy.
        batch: The episodes.
    """
    from turncredit.stages.rollout import rollout

    batch.uri = rollout(run.uri, model.uri)


@component
def grpo(run: Input[Artifact], start: Input[Model], batch: Input[Dataset], model: Output[Model]) -> None:
    """Trains by reinforcement learning, from its last checkpoint if it has one.

    Args:
        run: The prepared run.
        start: The starting policy, which is also the KL reference.
        batch: The episodes for the first step.
        model: The trained model.
    """
    from turncredit.stages.grpo import grpo

    model.uri = grpo(run.uri, start.uri, batch.uri)


@component
def evaluate(run: Input[Artifact], model: Input[Model], role: str, result: Output[Metrics]) -> None:
    """Plays the held-out tasks.

    Args:
        run: The prepared run.
        model: The model to evaluate.
        role: The result's name: baseline, final or champion.
        result: The metrics, and each task's outcome.
    """
    from turncredit.stages.evaluate import evaluate
    from turncredit.stages.run import read_record

    result.uri = evaluate(run.uri, model.uri, role)
    result.metadata.update(read_record(result.uri)["metrics"])


@component
def promote(
    run: Input[Artifact],
    model: Input[Model],
    baseline: Input[Metrics],
    final: Input[Metrics],
    champion: Input[Metrics],
) -> bool:
    """Registers the model, and moves the alias if it beats the champion.

    Args:
        run: The prepared run.
        model: The trained model.
        baseline: The starting policy's evaluation.
        final: The trained model's evaluation.
        champion: The champion's evaluation.

    Returns:
        Whether the alias moved.
    """
    from turncredit.stages.promote import promote

    return bool(promote(run.uri, model.uri, baseline.uri, final.uri, champion.uri)["promoted"])
