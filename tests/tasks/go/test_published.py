import gzip
import io
import pickle
import zipfile
from pathlib import Path

import numpy as np
import pytest
import torch

import surefoot
from surefoot.policy.published.files import read_published
from surefoot.tasks.go.records.collection import read_collection
from surefoot.tasks.go.table import Table
from tests.tasks.go import published
from tests.tasks.go.published import katago_bytes, leela_bytes, network_of, our_outputs, random_tables, saved

SHARED = Path(__file__).parents[3].resolve().parent / "shared" / "data" / "go"
KATAGO, LEELA = katago_bytes(), leela_bytes(size=5, hidden=4)


def assert_like_katago(file, tables, folder):
    network, game = network_of(file, tables[0].size)
    with published.running_katago(file, folder) as engine:
        for table in tables:
            ours, theirs = our_outputs(network, game, table), published.katagos_outputs(engine, table)
            for our, their, tolerance in zip(ours, theirs, [2e-5, 2e-5, 1e-3, 5e-5], strict=True):
                np.testing.assert_allclose(our, their, atol=tolerance, err_msg=table.diagram())


@pytest.mark.slow
@published.needs_katago
@pytest.mark.parametrize(("version", "positions"), [(8, 100), (11, 2), (14, 2), (15, 2), (16, 2)])
def test_outputs_are_katagos(version, positions, tmp_path):
    assert_like_katago(saved(tmp_path / "a.bin.gz", katago_bytes(version)), list(random_tables(6, positions)), tmp_path)


@pytest.mark.slow
@published.needs_katago
@pytest.mark.skipif(not SHARED.is_dir(), reason="../shared is absent")
def test_a_real_networks_outputs_are_katagos_in_real_games(tmp_path):
    board, tables = published.go(9).board, []
    for game in read_collection(SHARED / "9x9-sgf.tar.gz", board, 0).games[:20]:
        tables.append(Table(board, 6.5))
        for action in game.actions[:35].tolist():
            tables[-1].play(tables[-1].turn, action)
    assert_like_katago(next(SHARED.glob("*.bin.gz")), [table for table in tables if table.passes < 2], tmp_path)


@pytest.mark.slow
@published.needs_leelaz
@pytest.mark.parametrize("version", [1, 2])
def test_outputs_are_leela_zeros(version, tmp_path):
    file, tables = saved(tmp_path / "a.txt", leela_bytes(version)), list(random_tables(19, 3))
    network, game = network_of(file, 19)
    for table, (thousandths, wins) in zip(tables, published.leelas_outputs(file, tables), strict=True):
        with torch.no_grad():
            policy = network(torch.from_numpy(game.observe(table.position(table.turn))[None])).logits[0].softmax(0)
        np.testing.assert_allclose(
            1000 * policy[:-1].numpy() * (table.stones.ravel() == 0), thousandths + 0.5, atol=0.51
        )
        assert our_outputs(network, game, table)[1] == pytest.approx(wins, abs=1e-5)


@pytest.mark.parametrize(
    ("data", "size", "wins", "best"),
    [
        (lambda: katago_bytes(8), 6, 0.556043, 31),
        (lambda: katago_bytes(15), 6, 0.682451, 2),
        (lambda: leela_bytes(1), 19, 0.68614, 132),
        (lambda: leela_bytes(2), 19, 0.31386, 132),
    ],
    ids=["katago-8", "katago-15", "leela", "elf"],
)
def test_outputs_are_those_that_the_programs_once_gave(data, size, wins, best, tmp_path):
    """For a machine without them."""
    (table,) = random_tables(size, 1, seed=3)
    policy, our_wins, *_ = our_outputs(*network_of(saved(tmp_path / "a", data()), size), table)
    assert (our_wins, policy[:-1].argmax()) == (pytest.approx(wins, abs=1e-5), best)


def zipped(**members):
    file = io.BytesIO()
    with zipfile.ZipFile(file, "w") as archive:
        for name, data in members.items():
            archive.writestr(name, data)
    return file.getvalue()


@pytest.mark.parametrize(
    ("clean", "data"),
    [
        (KATAGO, gzip.compress(KATAGO)),
        (KATAGO, gzip.compress(gzip.compress(KATAGO))),
        (KATAGO, katago_bytes(binary=False)),
        (KATAGO, b"\xef\xbb\xbf" + katago_bytes(binary=False).replace(b"\n", b"\r\n")),
        (KATAGO, zipped(**{"b6/model.bin.gz": gzip.compress(KATAGO), "b6/model.config.json": "{}"})),
        (LEELA, gzip.compress(LEELA.rstrip())),
        (LEELA, b"\xef\xbb\xbf" + LEELA.replace(b"\n", b" \r\n") + b"\r\n"),
        (LEELA, zipped(weights=LEELA)),
    ],
    ids=range(8),
)
def test_a_file_as_people_have_it_gives_the_same_weights(clean, data, tmp_path):
    expected, found = (read_published(saved(tmp_path / "network", each)) for each in (clean, data))
    assert found.design == expected.design
    np.testing.assert_equal(found.weights, expected.weights)


def with_line(data, number, change):
    lines = data.split(b"\n")
    lines[number] = change(lines[number])
    return b"\n".join(lines)


@pytest.mark.parametrize(
    ("data", "message"),
    [
        (b"", "neither a KataGo network"),
        (b"<!DOCTYPE html>\n<html>404", "neither a KataGo network"),
        (pickle.dumps({}), "PyTorch checkpoint"),
        (zipped(**{"model/data.pkl": b""}), "PyTorch checkpoint"),
        (zipped(a=LEELA, b=LEELA), "archive of 2 files"),
        (gzip.compress(KATAGO)[:-100], "damaged or cut short"),
        (KATAGO[:20_000], "cut short, in conv"),
        (KATAGO + KATAGO, "goes on after"),
        (with_line(KATAGO, 1, lambda _: b"5"), "version 5 .* reads versions 8 to 16"),
        (with_line(KATAGO, 1, lambda _: b"17"), "version 17"),
        (with_line(KATAGO, 2, lambda _: b"23"), "takes 23 planes"),
        (with_line(KATAGO, 14, lambda _: b"999999"), "'999999' where a number from 1 to 4096 belongs"),
        (with_line(katago_bytes(15), 11, lambda _: b"1"), "human-style"),
        (katago_bytes(15).replace(b"MISH", b"GELU"), "ACTIVATION_GELU"),
        (KATAGO.replace(b"gpool_block", b"dilated_block"), "dilated_block, which surefoot cannot run"),
        (KATAGO.replace(b"matmul\n19\n16\n", b"matmul\n16\n19\n"), "layers that do not fit"),
        (KATAGO.replace(b"@BIN@", b"@BIN@\xff\xff\xff\x7f", 1), "conv holds a number that is not finite"),
        (with_line(LEELA, 0, lambda _: b"3"), "version 3"),
        (LEELA[: len(LEELA) // 2], "cut short"),
        (with_line(LEELA, 5, lambda line: line + b" 1"), "line 6 has 577 numbers, not 576"),
        (with_line(LEELA, 2, lambda line: line.replace(b".", b",")), "line 3 holds something that is not a number"),
        (with_line(LEELA, 3, lambda _: b"nan " * 8), "line 4 holds a number that is not finite"),
        (with_line(LEELA, 4, lambda _: b"-1 " * 8), "line 5 holds a negative variance"),
    ],
    ids=lambda value: value if isinstance(value, str) else "",
)
def test_a_bad_file_is_refused_with_its_reason_and_leaves_no_run(data, message, tmp_path):
    with pytest.raises(surefoot.UsageError, match=message):
        surefoot.import_network(saved(tmp_path / "network", data), tmp_path / "run")
    assert not (tmp_path / "run").exists()


@pytest.mark.parametrize("data", [KATAGO, katago_bytes(15, binary=False), LEELA], ids=["binary", "text", "leela"])
def test_a_file_that_is_cut_anywhere_is_refused(data, tmp_path):
    for end in np.random.default_rng(0).integers(len(data) - 20, size=40):
        with pytest.raises(surefoot.UsageError):
            read_published(saved(tmp_path / "network", data[:end]))


def test_an_imported_network_plays_against_random_moves(tmp_path):
    run = surefoot.import_network(saved(tmp_path / "a.txt", leela_bytes(size=5, hidden=4)), tmp_path / "run")
    assert surefoot.evaluate(run, episodes=2, search={"play_simulations": 2})["episodes"] == 2
