"""The pipelines. Each DAG is written once, and the same one runs on a laptop."""

from kfp import dsl

from turncredit.kubeflow import components


@dsl.pipeline(name="grpo")
def grpo(out: str, config: str = "demo", overrides: str = "") -> None:
    """Trains a tool-using agent by GRPO, and promotes it if it beats the champion on held-out tasks.

    Args:
        out: The run's folder. Giving the same one again resumes the run.
        config: A bundled recipe's name, or the path of a YAML file.
        overrides: Settings to change, as one `a.b=value` a line.
    """
    prepare = components.prepare(config=config, overrides=overrides, out=out)
    run = prepare.outputs["run"]
    sft = components.sft(run=run)
    rollout = components.rollout(run=run, model=sft.output)
    baseline = components.evaluate(run=run, model=sft.output, role="baseline").after(rollout)
    # After the baseline, whose result it reuses when the two are one model.
    champion = components.evaluate(run=run, model=prepare.outputs["champion"], role="champion").after(baseline)
    train = components.grpo(run=run, start=sft.output, batch=rollout.output).after(champion)
    final = components.evaluate(run=run, model=train.output, role="final")
    promote = components.promote(
        run=run, model=train.output, baseline=baseline.output, final=final.output, champion=champion.output
    )
    for role, task in {"baseline": baseline, "champion": champion, "final": final}.items():
        task.set_display_name(f"evaluate-{role}")
    # Equal parameters do not mean equal work: the data or the champion may have changed.
    for task in (prepare, sft, rollout, baseline, champion, train, final, promote):
        task.set_caching_options(False)
