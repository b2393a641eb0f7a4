"""What one edge costs when a run spans nodes. Each process stands for a node, and they talk by gloo on loopback.

    python3 benches/node_edges.py 2 4    # with leanburn and PyTorch installed
"""

import os
import statistics
import sys
import tempfile
import time

import leanburn
import torch


def node(rank: int, nodes: int, folder: str) -> None:
    os.environ["GROUP_RANK"] = str(rank)
    torch.distributed.init_process_group("gloo", f"file://{folder}/meeting", rank=rank, world_size=nodes)
    # With a micro-batch size there are windows, although there is no GPU.
    with leanburn.tune("bench", dir=folder, gpu="none", batch_size=64 * nodes, micro_batch_size=1) as run:
        assert run._link is not None
        ask, costs = run._link.ask, []

        def timed(kind: str, **fields: object) -> object:
            start, answer = time.perf_counter(), ask(kind, **fields)
            costs.extend([time.perf_counter() - start] * (kind == "edge"))
            return answer

        vars(run._link)["ask"] = timed
        for _ in run.batches(range(2500)):
            time.sleep(0.002 + 0.008 / run.micro_batch_size)
            torch.distributed.barrier()
    if rank == 0:
        print(f"{nodes} nodes: {len(costs)} edges, with a median of {1e3 * statistics.median(costs):.2f} ms")


if __name__ == "__main__":
    for nodes in map(int, sys.argv[1:]):
        with tempfile.TemporaryDirectory() as folder:
            torch.multiprocessing.spawn(node, (nodes, folder), nodes)
