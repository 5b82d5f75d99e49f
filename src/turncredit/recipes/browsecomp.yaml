# BrowseComp. Set env.judge to score it by meaning, as its authors do. It has not been run on the real data.
# The data is at https://openaipublic.blob.core.windows.net/simple-evals/browse_comp_test_set.csv; leave it encrypted.
# Set env.options.corpus, or set env.name to mcp or to a file of your own search tools.
model: Qwen/Qwen3-4B-Instruct-2507
env: {name: research, benchmark: browsecomp, data: browse_comp_test_set.csv}
rollout: {max_turns: 30, max_reply_tokens: 2048, max_context_tokens: 65536}
mlflow: {model_name: research-agent}
