"""Python envs shared out over processes. Each holds a `BatchEnv` of its own and sends its arrays after every call."""

import contextlib
import itertools
import multiprocessing
import signal
from dataclasses import replace
from multiprocessing.connection import Connection
from typing import Any

import cloudpickle
import numpy as np

from surefoot.config.references import describe_exception
from surefoot.envs.batch import Array, BatchEnv, Group, Setup
from surefoot.envs.foreign import Recipe
from surefoot.errors import EnvError, SurefootError, UsageError

CLOSE_SECONDS = 3.0


def _news(env: BatchEnv) -> tuple[dict[str, Array], dict[str, Array]]:
    """The arrays and metrics; those that describe an ending only if there was one."""
    arrays = env.arrays()
    if any(flags.any() for name, flags in arrays.items() if name.endswith(("terminated", "truncated"))):
        return arrays, env.metrics
    return {name: array for name, array in arrays.items() if "final_" not in name}, {}


def _answer(env: BatchEnv, command: str, argument: Any) -> Any:
    if command in ("describe", "suspect_line"):
        return getattr(env, command)(argument)
    if command == "set_options":
        env.set_options(argument)
    elif command == "step":
        for group, action in zip(env.groups, argument, strict=True):
            group.action[:] = action
        env.step()
    elif argument is None or argument.any():
        env.reset(argument)
    return _news(env)


def _serve(pipe: Connection, pickled_recipe: bytes, setup: Setup, first: int) -> None:
    # A terminal or a scheduler signals the whole group. The trainer saves first, then closes the pipe.
    for number in (signal.SIGINT, signal.SIGTERM):
        signal.signal(number, signal.SIG_IGN)
    with contextlib.suppress(EOFError, ConnectionError):
        try:
            env = cloudpickle.loads(pickled_recipe).build(setup, first)
            if env.device is not None:
                raise UsageError("env_workers is for envs that use NumPy arrays. Set env_workers=0.")
        except SurefootError as error:
            return pipe.send(error)
        with contextlib.closing(env):
            state_size = 0 if env.state is None else env.state.shape[1]
            pipe.send((env.num_envs, [replace(group) for group in env.groups], state_size, env.winner is not None))
            while True:
                request = pipe.recv()
                try:
                    reply = _answer(env, *request)
                except UsageError as error:
                    reply = error
                except Exception as error:
                    reply = EnvError(f"The env raised {describe_exception(error)}")
                pipe.send(reply)


class EnvWorkers(BatchEnv):
    def __init__(self, recipe: Recipe, setup: Setup, workers: int) -> None:
        context = multiprocessing.get_context("spawn")  # A fork would copy torch's threads and CUDA's context.
        self.pipes: list[Any] = []
        self.processes: list[Any] = []
        bounds = [setup.num_envs * i // workers for i in range(workers + 1)]
        try:
            for start, stop in itertools.pairwise(bounds):
                ours, theirs = context.Pipe()
                share = replace(setup, num_envs=stop - start, device="cpu")
                process = context.Process(target=_serve, args=(theirs, cloudpickle.dumps(recipe), share, start))
                process.start()
                theirs.close()
                self.pipes.append(ours)
                self.processes.append(process)
            hellos = [self._receive(worker) for worker in range(workers)]
            bounds = [0, *itertools.accumulate(hello[0] for hello in hellos)]
            groups: list[Group] = hellos[0][1]
            super().__init__(bounds[-1], groups, state_size=hellos[0][2], names_winner=hellos[0][3])
        except BaseException:
            self.close()
            raise
        self.shares = [slice(start, stop) for start, stop in itertools.pairwise(bounds)]
        self._arrays = self.arrays()

    def _receive(self, worker: int) -> Any:
        try:
            reply = self.pipes[worker].recv()
        except (EOFError, ConnectionError):
            process = self.processes[worker]
            process.join(CLOSE_SECONDS)
            code = process.exitcode or 0
            how = f"was killed by {signal.Signals(-code).name}" if code < 0 else f"exited with status {code}"
            raise EnvError(f"Env worker {worker} (process {process.pid}) died: it {how}.") from None
        if isinstance(reply, SurefootError):
            raise reply
        return reply

    def _send(self, worker: int, command: str, argument: Any) -> None:
        with contextlib.suppress(ConnectionError):  # `_receive` will say how it died.
            self.pipes[worker].send((command, argument))

    def _call_all(self, command: str, arguments: list[Any]) -> None:
        for worker, argument in enumerate(arguments):
            self._send(worker, command, argument)
        for worker, share in enumerate(self.shares):
            arrays, metrics = self._receive(worker)
            for name, array in arrays.items():
                self._arrays[name][share] = array
            for name in metrics.keys() - self.metrics.keys():
                self.metrics[name] = np.full(self.num_envs, np.nan, np.float32)
            for name, array in self.metrics.items():
                array[share] = metrics.get(name, np.nan)

    def reset(self, mask: Array = None) -> None:
        self._call_all("reset", [None if mask is None else mask[share] for share in self.shares])

    def step(self) -> None:
        self._call_all("step", [[group.action[share] for group in self.groups] for share in self.shares])

    def set_options(self, options: dict[str, float]) -> None:
        self._call_all("set_options", [options] * len(self.shares))

    def describe(self, index: int) -> dict[str, Any]:
        return self._ask("describe", index)

    def suspect_line(self, index: int) -> tuple[str, int] | None:
        return self._ask("suspect_line", index)

    def _ask(self, question: str, index: int) -> Any:
        worker = next(worker for worker, share in enumerate(self.shares) if index < share.stop)
        self._send(worker, question, index - self.shares[worker].start)
        return self._receive(worker)

    def close(self) -> None:
        for pipe in self.pipes:
            pipe.close()
        for process in self.processes:
            process.join(CLOSE_SECONDS)
            process.kill()
