# Run it from this folder. README.md has the steps.
model: HuggingFaceTB/SmolLM2-135M-Instruct
retention_days: 30

env:
  name: mcp
  options:
    command: [python, server.py]
    dry_run: [cancel, refund]  # offered to the model, and never sent to the server
  data: transcripts
  transcripts:
    success: [resolved]
  columns: {key: id, customer: ticket.customer, order: ticket.order, goal: ticket.subject, outcome: ticket.status}
  split_by: customer
  held_out: 0.3
  user: {script: hooks.py}
  reward: hooks.py
  redact: hooks.py

# With no sft.data, the warm start imitates the resolved transcripts. Only the first run has one.
sft:
  steps: 16
  tasks: 8
  learning_rate: 1.0e-4

rollout:
  tasks: 6
  group_size: 8
  max_turns: 4
  max_reply_tokens: 40
  max_context_tokens: 1024

# These rates suit a tiny model. For a large one, start from 1e-6.
train:
  steps: 16
  learning_rate: 2.0e-5
  warmup_steps: 4

evaluate:
  tasks: 80

retrain: {from_champion: true, skip_unchanged: true}
mlflow: {model_name: support-agent, approval: true}
