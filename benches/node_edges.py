"""What one edge costs when a run spans nodes. Each process stands for a node, and they share a store on loopback.

python3 benches/node_edges.py 2 4    # with leanburn and PyTorch installed
"""

from __future__ import annotations

import os
import socket
import statistics
import sys
import tempfile
import time
from typing import Any

import leanburn
import torch
from leanburn._client.link import Answer
from leanburn._client.session import Session


def node(rank: int, nodes: int, folder: str, port: int) -> None:
    os.environ["GROUP_RANK"] = str(rank)
    torch.distributed.init_process_group("gloo", f"tcp://127.0.0.1:{port}", rank=rank, world_size=nodes)
    # With a micro-batch size there are windows, although there is no GPU.
    with leanburn.tune("bench", dir=folder, gpu="none", batch_size=64 * nodes, micro_batch_size=1) as run:
        lead, costs = Session.lead, []

        def timed(session: Session, kind: str, **fields: Any) -> Answer | None:
            start, answer = time.perf_counter(), lead(session, kind, **fields)
            costs.append(time.perf_counter() - start)
            return answer

        setattr(Session, "lead", timed)  # noqa: B010 (a type checker refuses an assignment to a method)
        for _ in run.batches(range(2500)):
            time.sleep(0.002 + 0.008 / run.micro_batch_size)
            torch.distributed.barrier()
    if rank == 0:
        print(f"{nodes} nodes: {len(costs)} edges, with a median of {1e3 * statistics.median(costs):.2f} ms")


if __name__ == "__main__":
    for nodes in map(int, sys.argv[1:]):
        with socket.create_server(("127.0.0.1", 0)) as unused:
            port = unused.getsockname()[1]
        with tempfile.TemporaryDirectory() as folder:
            torch.multiprocessing.spawn(node, (nodes, folder, port), nodes)
