# GAIA's validation split, for a text-only model. The data is gated, so set HF_TOKEN. It has not been run on the real data.
# Set env.options.corpus, or set env.name to mcp or to a file of your own search tools.
model: Qwen/Qwen3-4B-Instruct-2507
env: {name: research, benchmark: gaia, data: gaia-validation, options: {show_images: false}}
rollout: {max_turns: 30, max_reply_tokens: 2048, max_context_tokens: 65536}
mlflow: {model_name: research-agent}
