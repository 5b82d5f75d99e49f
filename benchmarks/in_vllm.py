"""Sampling in vLLM's CPU build, run by its own Python, with no server in between."""

from vllm import LLM, SamplingParams

from harness import Clock


def sample(clock: Clock, model: str, precision: str, batches: list[dict], compiled: bool) -> None:
    context = max(len(prompt) + batch["tokens"] for batch in batches for prompt in batch["prompts"])
    engine = LLM(
        model,
        dtype={"bf16": "bfloat16", "fp32": "float32"}[precision],
        max_model_len=max(1024, context),
        enable_prefix_caching=True,
        block_size=32,  # only whole blocks are shared, and its default is 128 tokens
        enforce_eager=not compiled,
        skip_tokenizer_init=True,
        generation_config="vllm",
    )
    for batch in batches:
        engine.reset_prefix_cache()  # as after an update
        settings = SamplingParams(
            n=batch["samples"], max_tokens=batch["tokens"], ignore_eos=True, logprobs=0, detokenize=False
        )
        results = engine.generate([{"prompt_token_ids": ids} for ids in batch["prompts"]], settings, use_tqdm=False)
        clock.lap(sum(len(reply.token_ids) for result in results for reply in result.outputs))
