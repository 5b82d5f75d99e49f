"""GRPO steps in TRL's GRPOTrainer."""

import itertools
import tempfile
import time

import torch
from datasets import Dataset
from transformers import TrainerCallback
from trl import GRPOConfig, GRPOTrainer

from workload import LEARNING_RATE, MODEL, Workload, reward


def time_steps(work: Workload, steps: int, micro_batch: int) -> list[float]:
    marks: list[float] = []

    class Clock(TrainerCallback):
        def on_train_begin(self, *args, **kwargs):
            marks.append(time.perf_counter())

        on_step_end = on_train_begin

    def score(completions, completion_ids, **_):
        assert {len(ids) for ids in completion_ids} == {work.reply_tokens}
        return [reward(completion[0]["content"]) for completion in completions]

    with tempfile.TemporaryDirectory() as folder:
        config = GRPOConfig(
            output_dir=folder,
            max_steps=steps,
            num_generations=work.samples,
            per_device_train_batch_size=micro_batch,
            gradient_accumulation_steps=work.prompts * work.samples // micro_batch,
            max_completion_length=work.reply_tokens,
            generation_kwargs={"min_new_tokens": work.reply_tokens},
            learning_rate=LEARNING_RATE,
            beta=0.0,
            bf16=True,
            model_init_kwargs={"dtype": torch.float32},
            activation_checkpointing=False,
            use_cpu=not torch.cuda.is_available(),
            save_strategy="no",
            report_to="none",
            disable_tqdm=True,
        )
        data = Dataset.from_list([{"prompt": work.messages(task)} for task in range(work.prompts * steps)])
        GRPOTrainer(MODEL, score, config, data, callbacks=[Clock()]).train()
    return [end - start for start, end in itertools.pairwise(marks)]
