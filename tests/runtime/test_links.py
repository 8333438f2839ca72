import socket
from concurrent.futures import ThreadPoolExecutor
from datetime import timedelta

import pytest
import torch
import torch.distributed as dist

from surefoot.runtime.links import SocketLink


def on_every_rank(work, size=3, seconds=60, before_joining=lambda store: None):
    store = dist.HashStore()

    def run(rank):
        if rank == 1:
            before_joining(store)
        link = SocketLink(rank, size, store, timedelta(seconds=seconds))
        try:
            return work(rank, link)
        finally:
            link.close()

    with ThreadPoolExecutor(size) as pool:
        return list(pool.map(run, range(size)))


@pytest.mark.parametrize("shape", [(), (0,), (3, 2), (15_000,), (2_000_000,)])
@pytest.mark.parametrize(("size", "factor"), [(2, 3), (3, 6)])
@pytest.mark.parametrize("dtype", [torch.float32, torch.float64, torch.int64])
def test_every_rank_gets_the_sum_in_place(shape, dtype, size, factor):
    base = torch.arange(torch.Size(shape).numel()).view(shape).to(dtype)

    def work(rank, link):
        own = (base * (rank + 1)).t()
        link.total(own)
        return own.t()

    assert all(torch.equal(each, factor * base) for each in on_every_rank(work, size))


def test_values_and_tensors_reach_every_rank():
    def work(rank, link):
        weights = torch.nn.Parameter(torch.full((4,), rank + 7.0))
        link.align(weights[1:3])
        return link.gather({"rank": rank}), link.from_first(f"of {rank}"), weights.tolist()

    for rank, (gathered, told, weights) in enumerate(on_every_rank(work)):
        assert (gathered, told) == ([{"rank": 0}, {"rank": 1}, {"rank": 2}], "of 0")
        assert weights == [rank + 7, 7, 7, rank + 7]


def test_a_caller_without_the_key_is_turned_away_and_the_port_closes():
    ports = []

    def knock(store):
        ports.append(int(store.get("door").split()[0]))
        with socket.create_connection(("127.0.0.1", ports[0]), 60) as stranger:
            stranger.sendall(b"0" * 64)
            assert stranger.recv(1) == b""

    def work(rank, link):
        gathered = link.gather(rank)
        with pytest.raises(ConnectionRefusedError):
            socket.create_connection(("127.0.0.1", ports[0]))
        return gathered

    assert on_every_rank(work, size=2, before_joining=knock) == [[0, 1], [0, 1]]


def test_a_rank_that_has_left_is_noticed_by_all():
    def work(rank, link):
        if rank != 2:
            with pytest.raises(ConnectionError):
                link.total(torch.zeros(3))

    on_every_rank(work)


def test_a_silent_rank_is_waited_for_until_the_timeout():
    def work(rank, link):
        with pytest.raises(TimeoutError if rank == 0 else ConnectionError):
            link.gather(0) if rank == 0 else link.from_first(None)

    on_every_rank(work, size=2, seconds=2)
