# TurnSight's published settings: MatchTIR as the base, on FTRL. They have not been run here.
# Set env.data to FTRL's training file, as published with MatchTIR, whose gold calls are in gt_tool_call.
# The token limits and the number of steps are ours.
method: turnsight
model: Qwen/Qwen3-4B

env:
  name: ftrl
  columns: {gold_calls: gt_tool_call}

credit:
  normalise: std
  options: {base: matchtir, depths: [1, 2, 3], strength: 0.5, bound: 0.5}

rollout: {tasks: 32, group_size: 16, max_turns: 10, max_reply_tokens: 4096, max_context_tokens: 32768}
sampler: {name: vllm}
train: {steps: 200, learning_rate: 1.0e-6, warmup_steps: 0, kl: 0, average: episode}
mlflow: {model_name: ftrl-agent}
