"""Which rank this process is, and of how many."""

from __future__ import annotations

import os
import sys

# The innermost launcher first: torchrun and mpirun may run inside a Slurm step. SLURM_NTASKS is no world size,
# since a batch script has it too.
_LAUNCHERS = (
    ("RANK", "WORLD_SIZE"),
    ("OMPI_COMM_WORLD_RANK", "OMPI_COMM_WORLD_SIZE"),
    ("PMI_RANK", "PMI_SIZE"),
    ("SLURM_PROCID", "SLURM_STEP_NUM_TASKS"),
)


def _number(variable: str) -> int | None:
    text = os.environ.get(variable, "")
    return int(text) if text.isdecimal() else None


def group_rank() -> tuple[int, int] | None:
    distributed = sys.modules.get("torch.distributed")
    if distributed and distributed.is_available() and distributed.is_initialized():
        return distributed.get_rank(), distributed.get_world_size()
    return None


def launcher_rank() -> tuple[int | None, int | None]:
    """The rank and the world size. None for either if there are other ranks, and the environment doesn't say."""
    world, local = _number("WORLD_SIZE"), _number("LOCAL_RANK")
    for variables in _LAUNCHERS:
        rank, size = map(_number, variables)
        if rank is not None and size is not None and world in (None, size):
            return rank, size
    if world is None and (local or _number("RANK")):
        return _number("RANK"), None
    if world in (None, 1):
        return 0, 1
    # Lightning sets no RANK.
    node, per_node = _number("NODE_RANK") or 0, _number("LOCAL_WORLD_SIZE") or 0
    return (None if local is None or (node and not per_node) else node * per_node + local), world


def own_rank() -> tuple[int, int]:
    """The best guess, for naming a schedule, where a wrong one costs nothing."""
    rank, size = group_rank() or launcher_rank()
    rank = (_number("LOCAL_RANK") or 0) if rank is None else rank
    return rank, max(size or 1, rank + 1)
