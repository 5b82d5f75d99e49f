"""Launches a training stage as a TrainJob, follows it, and leaves nothing of it behind."""

import json
import signal
import sys
import threading
import time
from contextlib import suppress

from turncredit.errors import TurncreditError, one_line
from turncredit.kubeflow.cluster import POLL_SECONDS, Cluster
from turncredit.kubeflow.nodes import Nodes
from turncredit.kubeflow.trainjob import job_name, train_job
from turncredit.kubeflow.watch import State, Watch, node_of
from turncredit.stages.run import Run, reporting


def on_nodes(run: Run, stage: str, nodes: str) -> None:
    """`nodes` is as `prepare` wrote it. A job that loses a node is started again, and resumes from its checkpoint."""
    cluster, wanted, name = Cluster(), Nodes(**json.loads(nodes)), job_name(run.uri, stage)
    job, limits = train_job(run.uri, stage, run.config, wanted, cluster.own_pod()), run.config.cluster
    signal.signal(signal.SIGTERM, lambda number, _: sys.exit(128 + number))  # a run that is terminated cleans up too
    with reporting(stage), run.store.lock(f"{stage}.job"):
        try:
            for _ in range(1 + limits.restarts):
                cluster.remove(name)  # an earlier attempt's
                if run.store.has(stage):
                    break
                cluster.create(job)
                _follow(cluster, name, watch := Watch(name, wanted.count, limits.schedule_seconds))
            if not run.store.has(stage):
                times = f"{1 + limits.restarts} times (cluster.restarts)"
                raise TurncreditError(f"TrainJob {name} lost a node {times}; the last time, {watch.loss}")
        except TurncreditError as error:
            run.write_failure(stage, one_line(error))
            raise
        finally:
            cluster.remove(name)


def remove_jobs(run: str) -> None:
    """For a launcher that was killed before it could."""
    with suppress(TurncreditError):  # this account may have no right to any
        cluster = Cluster()
        for stage in ("sft", "anchor-sft", "grpo"):
            cluster.remove(job_name(run, stage))


def _follow(cluster: Cluster, name: str, watch: Watch) -> None:
    state: State | None = None
    relays: dict[str, threading.Thread] = {}
    try:
        while state not in ("complete", "lost"):
            time.sleep(POLL_SECONDS)
            pods = cluster.pods(name)
            for pod in pods:
                pod_name, phase = pod["metadata"]["name"], pod["status"]["phase"]
                earlier = relays.get(pod_name)
                dropped = earlier and phase == "Running" and not earlier.is_alive()
                if dropped or (not earlier and phase != "Pending"):
                    arguments = cluster, pod_name, node_of(pod), round(POLL_SECONDS) if earlier else None
                    relays[pod_name] = threading.Thread(target=_relay, args=arguments, daemon=True)
                    relays[pod_name].start()
            state, before = watch.state(pods, cluster.job(name), time.monotonic()), state
            if state != before:
                print(f"TrainJob {name} is {state}" + f": {watch.loss}" * (state == "lost"), flush=True)
    finally:
        deadline = time.monotonic() + POLL_SECONDS
        for relay in relays.values():
            relay.join(max(0, deadline - time.monotonic()))


def _relay(cluster: Cluster, pod: str, node: str, since_seconds: int | None) -> None:
    with suppress(Exception):  # a log is not worth the run
        for line in cluster.log(pod, since_seconds):
            print(f"node {node}: {line}", end="", flush=True)
