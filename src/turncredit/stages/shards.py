"""A stage that Pods play in shards, and the merge of what they played."""

from collections.abc import Sequence

from turncredit.episodes.files import read_forest
from turncredit.episodes.forest import Forest, Group
from turncredit.errors import TurncreditError
from turncredit.sampling.shard import Shard, shard_names
from turncredit.stages.run import Record, Run, Work, reporting


def play_shard(run: Run, stage: str, shard: Shard, work: Work) -> Record:
    name = f"shards/{stage}/{shard}"
    with reporting(stage), run.store.lock(f"{stage}.{shard}"):
        if run.store.has(stage):
            return run.record(stage)
        if not run.store.has(name):
            run.produce(name, lambda artifact: work(artifact) | {"shard": str(shard)}, stage)
        try:
            return run.record(name)
        except TurncreditError:
            if not run.store.has(stage):
                raise
            return run.record(stage)  # a second run on this prefix has merged the shards, and deleted them


def shard_records(run: Run, stage: str, shards: Sequence[str]) -> list[Record]:
    """Refuses anything but each shard of one division, once."""
    expected = shard_names(Shard.parse(shards[0]).count if shards else 1)
    stored = [name for name in shards if run.store.has(f"shards/{stage}/{name}")]
    records = [run.record(f"shards/{stage}/{name}") for name in stored]
    found = [record["shard"] for record in records]
    if sorted(found) != sorted(expected):
        raise TurncreditError(f"{stage} needs the shards {', '.join(expected)}, and has {', '.join(found) or 'none'}")
    return records


def merge(run: Run, stage: str, shards: Sequence[str], file: str) -> tuple[Forest, int]:
    """The groups in the whole batch's order, and the place after the last of them."""
    placed: dict[int, Group] = {}
    fingerprints = set()
    for shard in map(Shard.parse, shards):
        with run.store.fetch(f"shards/{stage}/{shard}", file) as folder:
            forest = read_forest(folder / file)
        fingerprints.add(forest.fingerprint)
        placed |= {shard.place(number): group for number, group in enumerate(forest.groups)}
    if len(fingerprints) > 1:
        raise TurncreditError(f"the shards of {stage} were played with different weights or precisions")
    return Forest([placed[place] for place in sorted(placed)], fingerprints.pop()), max(placed) + 1
