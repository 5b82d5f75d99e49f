# TACO's published settings: Qwen2.5-VL-7B, groups of 8, batches of 128, and both data filters. They have not been run here.
# The questions and the warm start's traces are yours to supply. The paper's warm start is two epochs, so set sft.steps
# to twice the kept traces over sft.tasks. The warm start's rate and batch, the steps and the limits are ours.
method: taco
model: Qwen/Qwen2.5-VL-7B-Instruct

env: {name: image-code, data: questions}
sft: {data: traces, steps: 200, tasks: 64}
screen: {sft: true, rl: true}
vision: {processor: {max_pixels: 3211264}}

credit: {normalise: std}
rollout: {calls: code, tasks: 128, group_size: 8, max_turns: 5, max_reply_tokens: 2048, max_context_tokens: 32768}
sampler: {name: vllm}
train: {steps: 100, learning_rate: 1.0e-6, warmup_steps: 0, kl: 0, average: episode}
mlflow: {model_name: visual-agent}
