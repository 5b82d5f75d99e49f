"""Starts vLLM's servers on this machine, and stops them."""

import json
import os
import re
import socket
import subprocess
import sys
import threading
from collections.abc import Sequence
from dataclasses import dataclass

from turncredit import tether
from turncredit.sampling.vllm.checks import Needs

LOOPBACK = "127.0.0.1"
LORA_RANKS = (8, 16, 32, 64, 128, 256, 320, 512)  # the ones that vLLM takes as a maximum
# What torchrun sets for a rank would make vLLM look for that rank's group. Nor has it any use for our credentials.
# Kubernetes sets VLLM_PORT to an address where a Service is named vllm, and vLLM then refuses to start.
_WITHHELD = re.compile(
    r"(LOCAL_|GROUP_|ROLE_)?(RANK|WORLD_SIZE)$|ROLE_NAME|MASTER_|TORCHELASTIC_|PET_|PYTHONPATH|AWS_|MLFLOW_"
    r"|VLLM_PORT"
)


@dataclass(frozen=True)
class Launch:
    needs: Needs
    memory_share: float
    sleeps: bool
    takes_broadcasts: bool
    arguments: Sequence[str]
    threads: int = 0  # on a CPU; 0 takes every core


class Server:
    def __init__(self, model: str, launch: Launch, host: str, gpus: Sequence[int]) -> None:
        """With no `gpus` it runs on the CPU."""
        with socket.create_server((host, 0)) as free:
            port = free.getsockname()[1]
        self.url = f"http://{host}:{port}"
        self._cause = self._ending = ""
        self._process = tether.start(
            command(model, launch, len(gpus), host, port),
            env=environment(gpus) | ({"OMP_NUM_THREADS": str(launch.threads)} if launch.threads else {}),
            stdout=subprocess.PIPE,
            stderr=subprocess.STDOUT,
            errors="replace",
        )
        self._reader = threading.Thread(target=self._relay, args=[port], daemon=True)
        self._reader.start()

    def last_words(self) -> str | None:
        """None while it runs."""
        if self._process.poll() is None:
            return None
        self._reader.join(1)
        return "; ".join(filter(None, [self._ending or "it was killed", self._cause]))

    def stop(self) -> None:
        tether.stop(self._process)

    def _relay(self, port: int) -> None:
        for line in self._process.stdout or ():
            print(f"vllm {port}: {line}", end="", file=sys.stderr)
            if line.startswith("it "):
                self._ending = line.strip()
            # The first error is the cause, and the later ones are its consequences.
            elif not self._cause and "WARNING" not in line:
                found = re.search(r"\b\w+Error: .*|\berror: .*", line)
                self._cause = found[0][:400] if found else ""


def command(model: str, launch: Launch, gpus: int, host: str, port: int) -> list[str]:
    needs = launch.needs
    words = [
        os.environ.get("TURNCREDIT_VLLM_PYTHON") or sys.executable,
        "-P",
        "-m",
        "vllm.entrypoints.openai.api_server",
    ]
    words += ["--model", model, "--host", host, "--port", str(port), "--dtype", needs.dtype]
    words += ["--max-model-len", str(needs.context_tokens), "--enable-prefix-caching"]
    if needs.images is None:
        words += ["--skip-tokenizer-init"]
    else:
        words += ["--enable-scale-out", "--mm-processor-kwargs", json.dumps(needs.images)]
        words += ["--limit-mm-per-prompt", '{"video": 0}']  # or it would keep memory for one
    words += ["--logprobs-mode", "processed_logprobs", "--generation-config", "vllm", "--uvicorn-log-level", "warning"]
    if needs.lora_rank:
        rank = next((each for each in LORA_RANKS if each >= needs.lora_rank), needs.lora_rank)
        words += ["--enable-lora", "--max-lora-rank", str(rank), "--max-loras", "2", "--max-cpu-loras", "8"]
    if gpus:
        words += ["--tensor-parallel-size", str(gpus), "--gpu-memory-utilization", f"{launch.memory_share:.2f}"]
    else:  # there, a request with a seed crashes the engine if its prompt is read in chunks
        words += ["--enforce-eager", "--no-enable-chunked-prefill"]
        words += ["--block-size", "32"]  # only whole blocks are cached, and its default is 128 tokens
    words += ["--enable-sleep-mode"] * launch.sleeps
    words += ["--weight-transfer-config", '{"backend": "nccl"}'] * launch.takes_broadcasts
    return [*words, *launch.arguments]


def environment(gpus: Sequence[int]) -> dict[str, str]:
    variables = {"VLLM_NO_USAGE_STATS": "1", "VLLM_LOGGING_LEVEL": "WARNING"}
    variables["VLLM_USE_FLASHINFER_SAMPLER"] = "0"  # it needs CUDA's compiler, and serves only top-k and top-p
    if not gpus:
        variables |= {"VLLM_CPU_KVCACHE_SPACE": "2", "VLLM_CPU_OMP_THREADS_BIND": "nobind"}
    variables |= {name: value for name, value in os.environ.items() if not _WITHHELD.match(name)}
    variables |= {"VLLM_SERVER_DEV_MODE": "1", "VLLM_ALLOW_RUNTIME_LORA_UPDATING": "1"}
    variables |= {"VLLM_HOST_IP": LOOPBACK, "GLOO_SOCKET_IFNAME": "lo"}  # its workers share a machine
    if gpus:
        visible = os.environ.get("CUDA_VISIBLE_DEVICES")
        variables["CUDA_VISIBLE_DEVICES"] = ",".join(
            visible.split(",")[each] if visible else str(each) for each in gpus
        )
    return variables
