"""The workloads in TRL's trainers."""

import tempfile
from collections.abc import Callable

import torch
from datasets import Dataset
from transformers import AutoTokenizer, TrainerCallback
from trl import GRPOConfig, GRPOTrainer, SFTConfig, SFTTrainer

from harness import Clock
from turncredit.envs.orders import Orders
from turncredit.envs.tasks import TaskStream
from workload import LEARNING_RATE, OrdersScript, Workload, reward

TASKS = TaskStream(list(Orders.tasks(None)), 0).take(900)  # in the order that turncredit is given them


class Timed(TrainerCallback):
    def __init__(self, clock: Clock, tokens: Callable[[], int]) -> None:
        self._clock, self._tokens = clock, tokens

    def on_train_begin(self, args, state, control, model, optimizer, **_) -> None:
        """A whole step takes minutes, so a small update warms up, and gives Adam its moments."""
        ids = torch.arange(64, device=model.device)[None]
        model(input_ids=ids, labels=ids).loss.backward()
        optimizer.step()
        optimizer.zero_grad()
        self._clock.start()

    def on_step_end(self, *_, **__) -> None:
        self._clock.lap(self._tokens())


def _tool(name: str) -> Callable:
    def call(self, order: int) -> str:
        result = getattr(self._orders, name)(order)
        self._orders.end_turn()
        return result

    call.__name__, call.__doc__ = name, f"{getattr(Orders, name).__doc__}\n\nArgs:\n    order: Its number."
    return call


class OrdersForTrl:
    lookup, cancel, recall, refund = map(_tool, ("lookup", "cancel", "recall", "refund"))

    def reset(self, task: int, **_) -> None:
        self._orders = Orders(TASKS[task])

    def get_reward(self) -> float:
        self._orders.respond("Done.")
        return self._orders.outcome().reward


def grpo(clock: Clock, model: str, precision: str, steps: int, work: dict, micro_batch: int) -> None:
    shape, tokenizer = Workload(**work), AutoTokenizer.from_pretrained(model)

    def score(completions, completion_ids, **_):
        assert {len(ids) for ids in completion_ids} == {shape.reply_tokens}
        return [reward(completion[0]["content"]) for completion in completions]

    data = Dataset.from_list([{"prompt": shape.messages(task)} for task in range(shape.prompts * steps)])
    prompt = tokenizer.apply_chat_template(shape.messages(0), add_generation_prompt=True)["input_ids"]
    timed = Timed(clock, lambda: shape.prompts * shape.samples * (len(prompt) + shape.reply_tokens))
    length = {"max_completion_length": shape.reply_tokens, "generation_kwargs": {"min_new_tokens": shape.reply_tokens}}
    with tempfile.TemporaryDirectory() as folder:
        config = _grpo_config(folder, precision, steps, shape, micro_batch, **length)
        GRPOTrainer(model, score, config, data, callbacks=[timed]).train()


def orders(clock: Clock, model: str, precision: str, steps: int, work: dict, micro_batch: int) -> None:
    shape, script = Workload(**work), OrdersScript(AutoTokenizer.from_pretrained(model))
    tasks = range(shape.prompts, shape.prompts * (steps + 1))  # after those that it warms up on
    prompts = [[{"role": each.role, "content": each.text} for each in Orders(TASKS[task]).start()] for task in tasks]
    data = Dataset.from_dict({"prompt": prompts, "task": tasks})
    with tempfile.TemporaryDirectory() as folder:
        config = _grpo_config(folder, precision, steps, shape, micro_batch, max_completion_length=256)
        callbacks = [Timed(clock, script.take_tokens)]
        trainer = GRPOTrainer(model, None, config, data, callbacks=callbacks, environment_factory=OrdersForTrl)
        # Its own schemas would describe each argument, and so give it longer prompts.
        trainer._env_tools[None] = Orders(TASKS[0]).tools
        generate = trainer.model.generate

        def scripted(input_ids, attention_mask, **options):
            replies = [script.reply(ids[mask.bool()]) for ids, mask in zip(input_ids, attention_mask, strict=True)]

            def choose(ids, scores):
                place = ids.shape[1] - input_ids.shape[1]
                tokens = ids.new_tensor([[reply[min(place, len(reply) - 1)]] for reply in replies])
                return scores.scatter(1, tokens, 1e4)

            return generate(input_ids=input_ids, attention_mask=attention_mask, logits_processor=[choose], **options)

        trainer.model.generate = scripted
        trainer.train()


def sft(clock: Clock, model: str, precision: str, steps: int, work: dict, micro_batch: int) -> None:
    """`micro_batch` conversations fill a pack exactly."""
    shape, tokenizer = Workload(**work), AutoTokenizer.from_pretrained(model)
    conversations = [shape.conversation(task) for task in range(shape.prompts * steps)]
    data = Dataset.from_list([{"prompt": each[:-1], "completion": each[-1:]} for each in conversations])
    length = len(tokenizer.apply_chat_template(conversations[0])["input_ids"])
    with tempfile.TemporaryDirectory() as folder:
        config = SFTConfig(
            **_settings(folder, precision, steps),
            packing=True,
            max_length=micro_batch * length,
            per_device_train_batch_size=1,
            gradient_accumulation_steps=shape.prompts // micro_batch,
        )
        SFTTrainer(model, config, train_dataset=data, callbacks=[Timed(clock, lambda: shape.prompts * length)]).train()


def _grpo_config(folder: str, precision: str, steps: int, shape: Workload, micro_batch: int, **more) -> GRPOConfig:
    return GRPOConfig(
        **_settings(folder, precision, steps),
        num_generations=shape.samples,
        per_device_train_batch_size=micro_batch,
        gradient_accumulation_steps=shape.prompts * shape.samples // micro_batch,
        beta=0.0,
        shuffle_dataset=False,
        **more,
    )


def _settings(folder: str, precision: str, steps: int) -> dict:
    return {
        "output_dir": folder,
        "max_steps": steps,
        "learning_rate": LEARNING_RATE,
        "bf16": precision == "bf16",
        "model_init_kwargs": {"dtype": torch.float32},
        "activation_checkpointing": False,
        "use_cpu": not torch.cuda.is_available(),
        "save_strategy": "no",
        "report_to": "none",
        "disable_tqdm": True,
    }
