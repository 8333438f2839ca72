"""Tiny networks with random weights, in KataGo's and Leela Zero's formats, and those programs as oracles."""

import contextlib
import functools
import gzip
import re
import shlex
import shutil
import subprocess
from pathlib import Path

import numpy as np
import pytest
import torch

from surefoot.config.schema import Config
from surefoot.envs.game import describe
from surefoot.methods.alphazero.networks import build_network, game_for
from surefoot.tasks.go.gtp_client import Opponent
from surefoot.tasks.go.table import COLOURS, Table
from tests.games import go

KATAGO = shutil.which("katago") or shutil.which("katago", path=Path(__file__).parents[3] / ".katago" / "bin")
LEELAZ = shutil.which("leelaz") or shutil.which("leelaz", path="/usr/games")
needs_katago = pytest.mark.skipif(KATAGO is None, reason="KataGo is not installed: conda-forge has `katago`")
needs_leelaz = pytest.mark.skipif(LEELAZ is None, reason="Leela Zero is not installed: apt-get install leela-zero")
KATAGO_SETTINGS = {
    **{"koRule": "POSITIONAL", "scoringRule": "AREA", "taxRule": "NONE", "multiStoneSuicideLegal": "false"},
    **{"hasButton": "false", "whiteHandicapBonus": 0, "friendlyPassOk": "false", "numSearchThreads": 1},
    **{"logAllGTPCommunication": "false", "logSearchInfo": "false", "ponderingEnabled": "false"},
    **{"rootPolicyOptimism": 0, "dynamicPlayoutDoublingAdvantageCapPerOppLead": 0, "allowResignation": "false"},
    **{"resignThreshold": -1, "logToStderr": "false"},
}


class _KataGoWriter:
    def __init__(self, version, binary):
        self.version, self.binary, self.parts, self.random = version, binary, [], np.random.default_rng(version)

    def words(self, *words):
        self.parts += [f"{word}\n".encode() for word in words]

    def array(self, values):
        values = np.float32(values).ravel()
        self.parts.append(b"@BIN@" + values.tobytes() if self.binary else " ".join(map(str, values)).encode())
        self.parts.append(b"\n")

    def convolution(self, kernel, inputs, outputs):
        self.words("conv", kernel, kernel, inputs, outputs, 1, 1)
        self.array(self.random.normal(size=kernel**2 * inputs * outputs) / (kernel * inputs**0.5))

    def matrix(self, inputs, outputs, with_bias=False):
        self.words("matmul", inputs, outputs)
        self.array(self.random.normal(size=inputs * outputs) / inputs**0.5)
        if with_bias:
            self.words("bias", outputs)
            self.array(self.random.normal(size=outputs) / 4)

    def activation(self):
        self.words("activation", *["ACTIVATION_MISH"] * (self.version >= 11))

    def norm(self, channels, has_scale=1):
        self.words("norm", channels, 0.001, has_scale, 1)
        for low, high in [(-0.3, 0.3), (0.5, 2), *[(0.5, 1.5)] * has_scale, (-0.3, 0.3)]:
            self.array(self.random.uniform(low, high, channels))
        self.activation()

    def block(self, channels, inner, pooled=0):
        self.words("gpool_block" if pooled else "ordinary_block", "block")
        self.norm(channels, has_scale=0)
        self.convolution(3, channels, inner)
        if pooled:
            self.convolution(3, channels, pooled)
            self.norm(pooled)
            self.matrix(3 * pooled, inner)
        self.norm(inner)
        self.convolution(3, inner, channels)

    def trunk(self):
        is_nested = self.version >= 11
        self.words("trunk", 2, 16, 16, 8, 4, 8, *[0] * 6 * (self.version >= 15))
        self.convolution(3 if is_nested else 5, 22, 16)
        self.matrix(19, 16)
        self.block(16, 8, pooled=8)
        if is_nested:
            self.words("nested_bottleneck_block", "nest", 1)
            self.norm(16)
            self.convolution(1, 16, 16)
        self.block(16, 16)
        if is_nested:
            self.norm(16)
            self.convolution(1, 16, 16)
        self.norm(16)

    def heads(self):
        policies = 4 if self.version >= 16 else 2 if self.version >= 12 else 1
        self.words("policy")
        self.convolution(1, 16, 6)
        self.convolution(1, 16, 4)
        self.norm(4)
        self.matrix(12, 6)
        self.norm(6)
        self.convolution(1, 6, policies)
        if self.version >= 15:
            self.matrix(12, 6, with_bias=True)
            self.activation()
        self.matrix(6 if self.version >= 15 else 12, policies)
        self.words("value")
        self.convolution(1, 16, 5)
        self.norm(5)
        self.matrix(15, 7, with_bias=True)
        self.activation()
        self.matrix(7, 3, with_bias=True)
        self.matrix(7, 6 if self.version >= 9 else 4, with_bias=True)
        self.convolution(1, 5, 1)


def katago_bytes(version=8, binary=True):
    writer = _KataGoWriter(version, binary)
    writer.words("tiny", version, 22, 19)
    writer.words(*[20, 20, 20, 30, 40, 0.25, 150] * (version >= 13), *[0] * 8 * (version >= 15))
    writer.trunk()
    writer.heads()
    return b"".join(writer.parts)


@functools.cache
def leela_bytes(version=1, size=19, hidden=256, channels=8):
    random, lines, points = np.random.default_rng(0), [], size**2

    def convolution(kernel, inputs, outputs):
        lines.append(random.normal(size=outputs * inputs * kernel**2) * 1.4 / (kernel * inputs**0.5))
        lines.extend(random.uniform(*span, outputs) for span in [(-0.1, 0.3), (-0.3, 0), (0.5, 2)])

    def linear(inputs, outputs, gain):
        lines.extend([random.normal(size=outputs * inputs) * gain / inputs**0.5, random.normal(size=outputs) / 10])

    for inputs in (18, *[channels] * 4):
        convolution(3, inputs, channels)
    convolution(1, channels, 2)
    linear(2 * points, points + 1, 3)
    convolution(1, channels, 1)
    linear(points, hidden, 1)
    linear(hidden, 1, 1)
    return "\n".join([str(version), *(" ".join(map(str, line.round(4).tolist())) for line in lines), ""]).encode()


def saved(path, data):
    path.write_bytes(gzip.compress(data, 1) if path.suffix == ".gz" else data)
    return path


def network_of(file, size):
    """And the game as it sees it."""
    network = build_network(go(size), Config(source="", init_from=str(file)), None)
    return network, game_for(network, go(size))


@torch.no_grad()
def our_outputs(network, game, table):
    """For the player to move: the policy [A], the chance of winning, the lead, and the ownership [H x W]."""
    position = describe(game, table.position(table.turn)[None])
    found = network(torch.from_numpy(position.planes))
    policy = found.logits[0].masked_fill(~torch.from_numpy(position.legal[0]), -torch.inf).softmax(0)
    lead = 0.0 if found.margin is None else float(found.margin)
    return policy.numpy(), float(1 + found.value.tanh()) / 2, lead, found.ownership[0].tanh().numpy()


def katago_command(file, folder, **settings):
    config = Path(folder, "gtp.cfg")
    config.write_text("".join(f"{key} = {value}\n" for key, value in (KATAGO_SETTINGS | settings).items()))
    return shlex.join([KATAGO, "gtp", "-model", str(file), "-config", str(config)])


def running_katago(file, folder, **settings):
    return contextlib.closing(Opponent(katago_command(file, folder, **settings), 300))


def commands_for(table):
    """Those that bring an engine to the table's position. It may have begun with a handicap."""
    first = Table(table.board, 0)
    first._states = table._states[:1]
    handicap = " ".join(map(table.vertex, np.flatnonzero(first.stones).tolist()))
    start = [f"boardsize {table.size}", "clear_board", f"komi {table.komi}"]
    start += [f"set_free_handicap {handicap}"] * bool(handicap)
    return start + [f"play {COLOURS[player]} {table.vertex(action)}" for player, action in table.moves]


def katagos_outputs(engine, table):
    """Like `our_outputs`, from `kata-raw-nn`."""
    for command in commands_for(table):
        engine.ask(command)
    words, points, side = engine.ask("kata-raw-nn 0").split(), table.size**2, 2 * table.turn - 1

    def after(name, count=1):
        return np.nan_to_num(np.array(words[words.index(name) + 1 :][:count], float))

    policy, ownership = (after(name, points).reshape(table.size, -1)[::-1] for name in ("policy", "whiteOwnership"))
    wins = after("whiteWin" if table.turn else "whiteLoss")[0]
    return np.append(policy, after("policyPass")), wins, side * after("whiteLead")[0], side * ownership.ravel()


def leelas_outputs(file, tables):
    """For each table, the policy on the points in thousandths, rounded down, and the chance of winning."""
    commands = [command for table in tables for command in (*commands_for(table), "heatmap 0")]
    words = [LEELAZ, "--gtp", "--cpu-only", "--noponder", "--threads", "1", "--weights", file]
    done = subprocess.run(words, input="\n".join([*commands, "quit\n"]), capture_output=True, text=True, timeout=300)
    maps = re.findall(r"((?:(?: *\d+){19} *\n){19})pass: \d+\nwinrate: ([\d.]+)", done.stderr)
    return [(np.array(rows.split(), int).reshape(19, 19)[::-1].ravel(), float(wins)) for rows, wins in maps]


def random_tables(size, count, seed=0):
    """Games that stop at any stage, with any komi, some with a handicap, and with passes but never two in a row."""
    random, game = np.random.default_rng(seed), go(size)
    for _ in range(count):
        table = Table(game.board, random.integers(-20, 30) / 2)
        if random.random() < 0.3:
            table.set_up(random.choice(size**2, random.integers(2, 5), replace=False))
        for _ in range(random.integers(3 * size**2 // 2)):
            legal = np.flatnonzero(game.legal(table.position(table.turn))[:-1])
            passes = not len(legal) or (random.random() < 0.08 and not table.passes)
            if passes and table.passes:
                break
            table.play(table.turn, size**2 if passes else int(random.choice(legal)))
        yield table
