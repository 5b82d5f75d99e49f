# VDR-Bench, for a text-only model that meets each image through tools. It has not been run on the real data.
# Set env.options.corpus, or set env.name to mcp or to a file of your own search tools.
# Set env.options.viewer for a vision model that it can ask, and env.judge to score it by meaning.
model: Qwen/Qwen3-4B-Instruct-2507
env: {name: research, benchmark: vdr-bench, data: vdr-bench, options: {show_images: false}}
rollout: {max_turns: 30, max_reply_tokens: 2048, max_context_tokens: 65536}
mlflow: {model_name: research-agent}
