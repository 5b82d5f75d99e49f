# ToolAnchor as published: its student, its two teachers, and a judge as the only check. It has not been run here.
# It sends failed episodes to OpenAI and Google. The tasks and the search and image tools are yours to supply, as
# env.data, the guard set and env.name, and the tools must be safe to replay. The judge, the rates and the batches are ours.
# For such tools over a local corpus, set env.name to research, with env.options.corpus and show_images: false.
method: toolanchor
model: Alibaba-NLP/Tongyi-DeepResearch-30B-A3B

env:
  name: tools.py
  data: tasks.jsonl

guards:
  old: {data: old-tasks.jsonl}

anchor:
  teachers:
    - {url: "https://api.openai.com/v1", model: gpt-5, key_variable: OPENAI_API_KEY}
    - {url: "https://generativelanguage.googleapis.com/v1beta/openai", model: gemini-2.5-pro, key_variable: GEMINI_API_KEY}
  judge: {url: "https://api.openai.com/v1", model: gpt-5, key_variable: OPENAI_API_KEY}
  tasks: 512
  resumes: 0
  token_budget: 50000000

credit: {normalise: std}
rollout: {tasks: 32, group_size: 8, max_turns: 30, max_reply_tokens: 4096, max_context_tokens: 65536}
sampler: {name: vllm}
train: {steps: 100, learning_rate: 1.0e-6, warmup_steps: 0, kl: 0, average: episode}
mlflow: {model_name: research-agent}
