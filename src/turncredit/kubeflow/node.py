"""What each node of a TrainJob runs."""

import sys

from turncredit.kubeflow import pod


def main(run: str, stage: str) -> None:
    with pod.entered():
        from turncredit.stages.anchor_sft import anchor_sft
        from turncredit.stages.grpo import grpo
        from turncredit.stages.run import Run
        from turncredit.stages.sft import sft

        {"sft": sft, "anchor-sft": anchor_sft, "grpo": grpo}[stage](Run.open(run))


if __name__ == "__main__":
    main(*sys.argv[1:])
