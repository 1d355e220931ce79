"""A rank that starts as one of vLLM's does, in its words, and in seconds where that takes minutes. It is pure."""

from lwsctl.inputs.times import parse_duration
from lwsctl.kube.types.pod import Pod
from lwsctl.sandbox.jobs import rank_of
from lwsctl.sandbox.scripts import Scene

SLOW_RANK = "sandbox.lwsctl.io/slow-rank"
SLOW_FOR = "sandbox.lwsctl.io/slow-for"

_CREATING_SECONDS = 2.0
_USUAL_LOAD_SECONDS = 4.0


def start_log(pod: Pod) -> list[tuple[float, str]]:
    """Each line, with the seconds after the pod's arrival. All ranks compile only once the slowest has loaded."""
    rank, asked = rank_of(pod), pod.metadata.annotations
    slowest = max(_USUAL_LOAD_SECONDS, parse_duration(asked.get(SLOW_FOR, "")) or 0)
    own = slowest if rank == asked.get(SLOW_RANK, "1") else _USUAL_LOAD_SECONDS
    loading = _CREATING_SECONDS + 3
    lines = [
        (loading - 2, f"world_size=4 rank={rank} local_rank=0 distributed_init_method=tcp://leader:29501 backend=nccl"),
        (loading, f"rank {rank} in world size 4 is assigned as DP rank 0, PP rank 0, TP rank {rank}"),
        (loading, "Loading model from scratch..."),
        (loading + own, f"Model loading took 61.2 GiB memory and {own:.6f} seconds"),
        (loading + slowest, "Starting torch.compile"),
        (loading + slowest + 4, "torch.compile took 4.00 s in total"),
        (loading + slowest + 4, "Available KV cache memory: 12.4 GiB"),
        (loading + slowest + 7, "init engine (profile, create kv cache, warmup model) took 7.00 s"),
    ]
    return [(seconds, f"(Worker pid=71) INFO {words}\n") for seconds, words in lines]


def starting_scene(pod: Pod, arrived: float, now: float) -> Scene:
    age, ready_at = now - arrived, start_log(pod)[-1][0]
    if age < _CREATING_SECONDS:
        return Scene("creating", lasts=_CREATING_SECONDS - age)
    started = arrived + _CREATING_SECONDS
    return Scene("never-ready", 0, ready_at - age, started) if age < ready_at else Scene("ready", started=started)
