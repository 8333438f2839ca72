"""How ranks talk: through torch.distributed, or through plain sockets if they are CPUs of one machine.

A link raises TimeoutError if another rank is late, and ConnectionError if one is gone.
"""

import contextlib
import functools
import hmac
import pickle
import secrets
import selectors
import socket
import struct
import time
from collections.abc import Callable, Iterator
from datetime import timedelta
from typing import Any, Protocol

import numpy as np
import torch.distributed as dist
from torch import Tensor

from surefoot.errors import UsageError
from surefoot.runtime import processes

WAIT_FOR_FIRST = timedelta(days=1)
"""Rank 0 alone evaluates, imitates and runs callbacks. If it ends meanwhile, the others learn of it at once."""
GREETING_SECONDS = 5.0
SPIN_SECONDS = 1e-3
"""A rank waits so long awake, so that a message that is nearly there need not wake a sleeping core."""
BUFFERED_BYTES = 60_000
"""Under the 64 kB that a connection usually holds unread, so two ranks can send it to each other at once."""
_LOOPBACK, _DOOR, _LENGTH = "127.0.0.1", "door", struct.Struct("<Q")


class Link(Protocol):
    def total(self, tensor: Tensor) -> None: ...

    def align(self, tensor: Tensor) -> None: ...

    def gather(self, value: Any) -> list[Any]: ...

    def from_first(self, value: Any) -> Any: ...

    def close(self) -> None: ...


@contextlib.contextmanager
def _torch_errors() -> Iterator[None]:
    try:
        yield
    except RuntimeError as error:
        late = any(words in str(error).lower() for words in ("timed out", "timing out"))  # gloo's, and NCCL's
        raise (TimeoutError if late else ConnectionError) from error


class TorchLink:
    """By gloo, and by NCCL for tensors on a GPU."""

    def __init__(self, rank: int, size: int, store: Any, device: str, timeout: timedelta) -> None:
        if dist.is_initialized():
            raise UsageError("This program has a torch.distributed process group already, and surefoot needs its own.")
        self._size, backend = size, "cpu:gloo,cuda:nccl" if device.startswith("cuda") else "gloo"
        # Otherwise NCCL's watchdog aborts the process when a rank is lost, with no message of ours and no summary.
        with processes.variables({"TORCH_NCCL_BLOCKING_WAIT": "1", "TORCH_NCCL_ASYNC_ERROR_HANDLING": "0"}):
            dist.init_process_group(backend, timeout=timeout, store=store, rank=rank, world_size=size)
        try:
            self._patient = dist.new_group(backend="gloo", timeout=max(timeout, WAIT_FOR_FIRST) if rank else timeout)
        except BaseException:
            dist.destroy_process_group()
            raise

    @_torch_errors()
    def total(self, tensor: Tensor) -> None:
        dist.all_reduce(tensor, async_op=True).wait()  # NCCL raises only from `wait`.

    @_torch_errors()
    def align(self, tensor: Tensor) -> None:
        dist.broadcast(tensor, 0, async_op=True).wait()

    @_torch_errors()
    def gather(self, value: Any) -> list[Any]:
        values = [value] * self._size
        dist.all_gather_object(values, value)
        return values

    @_torch_errors()
    def from_first(self, value: Any) -> Any:
        box = [value]
        dist.broadcast_object_list(box, group=self._patient)
        return box[0]

    def close(self) -> None:
        del self._patient  # A group keeps its connections open for as long as anything holds it.
        dist.destroy_process_group()


def _read(peer: socket.socket, size: int) -> bytearray:
    message = bytearray(size)
    rest = memoryview(message)
    while rest:
        if not (count := peer.recv_into(rest)):
            raise ConnectionResetError
        rest = rest[count:]
    return message


class _Peer:
    """The connection to one other rank."""

    def __init__(self, connection: socket.socket, seconds: float) -> None:
        self.socket, self._selector = connection, selectors.DefaultSelector()
        connection.setsockopt(socket.IPPROTO_TCP, socket.TCP_NODELAY, True)
        connection.settimeout(seconds)
        self._selector.register(connection, selectors.EVENT_READ)

    def send(self, message: bytes) -> None:
        self.socket.sendall(_LENGTH.pack(len(message)) + message)

    def receive(self) -> bytearray:
        awake_until = time.perf_counter() + SPIN_SECONDS
        while not self._selector.select(0) and time.perf_counter() < awake_until:
            pass
        return _read(self.socket, *_LENGTH.unpack(_read(self.socket, _LENGTH.size)))

    def close(self) -> None:
        self._selector.close()
        self.socket.close()


class SocketLink:
    """Each rank has a connection to rank 0, and uses it from its own thread.

    gloo hands each message between threads, which takes as long as a small network's gradient step.
    """

    def __init__(self, rank: int, size: int, store: Any, timeout: timedelta) -> None:
        self._is_first, self._is_pair, self._seconds = rank == 0, size == 2, timeout.total_seconds()
        connections = self._admit(size, store) if self._is_first else [self._join(rank, store)]
        self._peers = [_Peer(connection, self._seconds) for connection in connections]

    def _admit(self, size: int, store: Any) -> list[socket.socket]:
        """Messages are pickles. So only those get in who can read the store, and then the port is closed."""
        keys = [secrets.token_hex() for _ in range(1, size)]
        peers: dict[str, socket.socket] = {}
        with socket.create_server((_LOOPBACK, 0), backlog=size) as door:
            door.settimeout(self._seconds)
            store.set(_DOOR, " ".join([str(door.getsockname()[1]), *keys]))
            while len(peers) < len(keys):
                peer, shown = door.accept()[0], b""
                peer.settimeout(GREETING_SECONDS)
                with contextlib.suppress(OSError):
                    shown = bytes(_read(peer, len(keys[0])))
                if any(hmac.compare_digest(shown, key.encode()) for key in keys):
                    peers[shown.decode()] = peer
                else:
                    peer.close()
        return [peers[key] for key in keys]

    def _join(self, rank: int, store: Any) -> socket.socket:
        words = store.get(_DOOR).split()
        first = socket.create_connection((_LOOPBACK, int(words[0])), self._seconds)
        first.sendall(words[rank])
        return first

    def _exchange(self, message: bytes, combine: Callable[[list[Any]], bytes]) -> bytes | bytearray:
        """What `combine` makes on rank 0 of the messages of all ranks."""
        if not self._is_first:
            self._peers[0].send(message)
            return self._peers[0].receive()
        answer = combine([message, *(peer.receive() for peer in self._peers)])
        for peer in self._peers:
            peer.send(answer)
        return answer

    @np.errstate(all="ignore")  # A bad number is for the guard to report.
    def total(self, tensor: Tensor) -> None:
        own = tensor.numpy()

        def read(message: bytes | bytearray) -> np.ndarray:
            return np.frombuffer(message, own.dtype).reshape(own.shape)

        def add(messages: list[bytes]) -> bytes:
            return functools.reduce(np.add, map(read, messages)).tobytes()

        if self._is_pair and own.nbytes <= BUFFERED_BYTES:  # One hop, where a question and its answer take two.
            self._peers[0].send(own.tobytes())
            own += read(self._peers[0].receive())
        else:
            own[...] = read(self._exchange(own.tobytes(), add))

    def align(self, tensor: Tensor) -> None:
        tensor.detach().copy_(self.from_first(tensor.detach().clone()))

    def gather(self, value: Any) -> list[Any]:
        return [pickle.loads(each) for each in pickle.loads(self._exchange(pickle.dumps(value), pickle.dumps))]

    def from_first(self, value: Any) -> Any:
        if self._is_first:
            message = pickle.dumps(value)
            for peer in self._peers:
                peer.send(message)
            return value
        first = self._peers[0]
        first.socket.settimeout(max(self._seconds, WAIT_FOR_FIRST.total_seconds()))
        value = pickle.loads(first.receive())
        first.socket.settimeout(self._seconds)
        return value

    def close(self) -> None:
        for peer in self._peers:
            peer.close()
