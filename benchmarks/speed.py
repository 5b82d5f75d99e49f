"""Speed and memory, beside the peers. Each contender runs alone, in a process of its own."""

import argparse
import os
import random
import shutil
import sys
import tempfile
from collections.abc import Iterator
from contextlib import contextmanager
from dataclasses import asdict, replace
from importlib.metadata import distribution, version
from pathlib import Path

import growth
import methods
from harness import Contender, compare, heading, median, row
from workload import MODEL, Workload

WORKLOADS = {
    "shared-prompt": Workload(),
    "long-replies": Workload(prompts=2, system_tokens=16, task_tokens=32, reply_tokens=256),
    "orders": Workload(prompts=2, reply_tokens=64),
    "sft": Workload(prompts=8, samples=1, system_tokens=8, task_tokens=40, reply_tokens=192),
}
# What `turncredit.training.cpu` asks of glibc, so that a peer has it too.
ALLOCATOR = {"MALLOC_MMAP_THRESHOLD_": str(2**25), "MALLOC_TRIM_THRESHOLD_": str(2**30)}


def against_trl(options: argparse.Namespace, name: str, function: str, sizes: list[int], **changes: str) -> None:
    work = asdict(_workload(options, name))
    shared = {"model": options.model, "precision": options.precision, "work": work} | changes
    ours = shared | {"steps": options.steps}
    contenders = [Contender("turncredit", f"in_turncredit:{function}", ours)]
    if options.lean:
        contenders += [Contender("`activation_tokens: 1`", f"in_turncredit:{function}", ours | {"lean": True})]
    variables = ALLOCATOR if options.peer_allocator else {}
    for size in sizes if options.micro_batches is None else options.micro_batches:
        label, own = f"TRL {version('trl')}, micro-batch {size}", {"steps": options.peer_steps, "micro_batch": size}
        contenders += [Contender(label, f"in_trl:{function}", shared | own, variables=variables)]
    compare(f"{name}: {work}", contenders)


def orders(options: argparse.Namespace) -> None:
    with _with_template(options.model, "qwen2_5") as folder:
        against_trl(options, "orders", "orders", [2], model=folder)


def sampling(options: argparse.Namespace) -> None:
    """Steps alternate between the two workloads, so that vLLM starts only once."""
    names = ["shared-prompt", "long-replies"]
    works = [_workload(options, name) for name in names]
    batches = [_batch(replace(works[0], reply_tokens=2), 0)]
    batches += [_batch(work, 1 + step) for step, work in enumerate(works * options.steps)]
    shared = {"model": options.model, "precision": options.precision, "batches": batches}
    contenders = [Contender("turncredit", "in_turncredit:sample", shared)]
    variables = {"VLLM_NO_USAGE_STATS": "1", "VLLM_HOST_IP": "127.0.0.1", "GLOO_SOCKET_IFNAME": "lo"}
    variables |= {"VLLM_CPU_KVCACHE_SPACE": "2", "PYTHONPATH": "", "OMP_NUM_THREADS": str(options.threads)}
    if python := os.environ.get("TURNCREDIT_VLLM_PYTHON"):
        # Left to itself, it would keep a core back for its front end.
        variables["VLLM_CPU_OMP_THREADS_BIND"] = ",".join(map(str, sorted(os.sched_getaffinity(0))[: options.threads]))
        for mode in options.vllm:
            precision, _, compiled = mode.replace("auto", options.precision).partition("-")
            own = shared | {"precision": precision, "compiled": bool(compiled)}
            contenders += [Contender(f"vLLM, {mode}", "in_vllm:sample", own, python, variables)]
    else:
        print("\nTURNCREDIT_VLLM_PYTHON is not set, so vLLM is left out; `make test-scale` installs it in build/vllm")
    heading("sampling, in tokens/s: median (range)", "", *names)
    for contender in contenders:
        rates = [{"rate": lap["tokens"] / lap["seconds"]} for lap in contender.laps()]
        parts = [sorted(rates[start :: len(names)], key=lambda lap: lap["rate"]) for start in range(len(names))]
        row(contender.name, *(f"{median(p, 'rate'):.0f} ({p[0]['rate']:.0f} to {p[-1]['rate']:.0f})" for p in parts))


def bfcl(options: argparse.Namespace) -> None:
    heading("the matrix rate", "Precision", "GFLOP/s")
    rates = dict.fromkeys(["bf16", options.precision], 0.0)
    for name in rates:
        laps = Contender(name, "bfcl_pass:matrix_rate", {"precision": name}).laps()
        rates[name] = max(lap["flops"] / lap["seconds"] for lap in laps)
        row(name, f"{rates[name] / 1e9:.1f}")
    columns = "Path tokens", "Distinct", "Time", "Peak memory", "Share of the rate", "Not counting attention"
    heading(f"the training pass on BFCL groups, in {options.precision}", *columns)
    own = {"model": options.model, "precision": options.precision, "steps": options.steps, "tiny": options.tiny}
    for lap in Contender("turncredit", "bfcl_pass:train", own).laps():
        possible = rates[options.precision] * lap["seconds"]
        cost = f"{lap['seconds']:.1f} s", f"{lap['peak'] / 1e9:.2f} GB"
        shares = f"{(lap['flops'] + lap['attention']) / possible:.0%}", f"{lap['flops'] / possible:.0%}"
        row(f"{lap['tokens']:,}", f"{lap['distinct']:,}", *cost, *shares)


BENCHMARKS = {
    "shared-prompt": lambda options: against_trl(options, "shared-prompt", "grpo", [1, 4]),
    "long-replies": lambda options: against_trl(options, "long-replies", "grpo", [4]),
    "orders": orders,
    "sft": lambda options: against_trl(options, "sft", "sft", [1, 4]),
    "sampling": sampling,
    "bfcl": bfcl,
    "start": methods.start,
    "methods": methods.table,
    "growth": growth.table,
    "flat": growth.flat,
}


def _workload(options: argparse.Namespace, name: str) -> Workload:
    work = WORKLOADS[name]
    if options.tiny:
        reply = work.reply_tokens if name == "orders" else 4
        work = Workload(4 if name == "sft" else 1, min(work.samples, 4), 8, 8, reply)
    return replace(work, **{key: int(value) for key, value in (each.split("=") for each in options.set)})


def _batch(work: Workload, seed: int) -> dict:
    draw = random.Random(seed)
    system = draw.choices(range(20, 256), k=work.system_tokens)
    prompts = [system + draw.choices(range(20, 256), k=work.task_tokens) for _ in range(work.prompts)]
    return {"prompts": prompts, "samples": work.samples, "tokens": work.reply_tokens}


@contextmanager
def _with_template(model: str, name: str) -> Iterator[str]:
    """SmolLM2's own ignores tools, and TRL reads calls only in templates that it knows."""
    from turncredit.training.hub import fetch_model

    with tempfile.TemporaryDirectory() as folder:
        for file in Path(fetch_model(model)).iterdir():
            if file.is_file() and file.name != "chat_template.jinja":
                Path(folder, file.name).symlink_to(file.resolve())
        shutil.copy(
            distribution("trl").locate_file(f"trl/chat_templates/{name}.jinja"), f"{folder}/chat_template.jinja"
        )
        yield folder


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    add = parser.add_argument
    add("names", nargs="*", metavar="NAME", help=f"all, unless some are named: {', '.join(BENCHMARKS)}")
    add("--model", default=MODEL)
    add("--precision", choices=["bf16", "fp32"], help="for every contender; by default, as `precision: auto` chooses")
    add("--steps", type=int, default=3, help="timed steps, after one to warm up")
    add("--peer-steps", type=int, default=1, help="TRL's timed steps, after a small update to warm up")
    add("--micro-batches", type=int, nargs="*", help="TRL's sizes to try")
    add("--peer-allocator", action=argparse.BooleanOptionalAction, default=True, help="give TRL our malloc settings")
    add("--lean", action="store_true", help="also run turncredit in the least memory")
    add("--set", nargs="+", default=[], metavar="KEY=N", help=f"change the workload: {', '.join(asdict(Workload()))}")
    add("--vllm", nargs="*", default=["auto"], help="its settings to try: auto, bf16 or fp32, and each with -compiled")
    add("--methods", nargs="+", help="for `methods`")
    add("--runs", nargs="+", default=["api:1", "cli:10"], help="for `methods`: api or cli, and a size")
    add("--flat-steps", type=int, default=500)
    add("--tiny", action="store_true", help="shrink the workloads, to check that everything runs")
    options = parser.parse_args()
    if unknown := set(options.names) - set(BENCHMARKS):
        parser.error(f"there is no benchmark {min(unknown)}")
    # Asked of another process, since a child's peak memory starts from its parent's.
    (machine,) = Contender("torch", "in_turncredit:machine").laps()
    options.threads, options.precision = (
        machine["threads"],
        options.precision or ("bf16" if machine["bf16"] else "fp32"),
    )
    print(f"torch {version('torch')}, {options.threads} threads, {options.precision}, {options.model}", flush=True)
    failed = False
    for name in options.names or BENCHMARKS:
        try:
            BENCHMARKS[name](options)
        except ChildProcessError as error:
            failed = True
            print(f"{name}: {error}", file=sys.stderr)
    sys.exit(failed)


if __name__ == "__main__":
    main()
