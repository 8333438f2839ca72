"""What happens around a harm: stopping, recovering, saving, warning, and keeping out of the program's way."""

import copy
import gc
import pickle
import sys
import threading
import tracemalloc
import warnings
import weakref
from pathlib import Path

import gymnasium as gym
import numpy as np
import pytest
import safetensors.torch
import torch
from torch import nn
from torch.distributions import Categorical, Normal

import surefoot
from surefoot.guard.evidence import frames
from surefoot.guard.incidents import IncidentLog
from surefoot.guard.watching import late_start
from surefoot.guard.watching.watcher import Watcher
from tests.guard.programs import LOSSES, line_of, stopped, train


def scaled_by(*factors):
    remaining = iter(factors)
    return lambda out: out.square().mean() * next(remaining)


@pytest.mark.filterwarnings("ignore:std")
@pytest.mark.parametrize("trace", [False, True])
@pytest.mark.parametrize(("cause", "loss_of"), LOSSES)
def test_the_cause_and_the_line_are_named(tmp_path, cause, loss_of, trace):
    incident = stopped(tmp_path, lambda: train(loss_of), trace=trace)
    assert (incident.cause, incident.origin.line) == (cause, line_of(loss_of))


def test_a_secret_in_the_blamed_line_is_masked(tmp_path, capsys):
    def loss_of(out):
        return (out + 100).exp().mean() * len("sim --token made-up-1")

    assert stopped(tmp_path, lambda: train(loss_of)).source.endswith('len("sim --token ***")')
    assert "made-up-1" not in capsys.readouterr().err


def test_an_innocent_nan_is_not_blamed_for_another(tmp_path):
    def loss_of(out):
        torch.log(out.detach() - 99)
        np.mean(np.zeros(3) / 0.0)
        return (out + 100).exp().mean()

    with pytest.warns(RuntimeWarning, match="invalid value"):
        incident = stopped(tmp_path, lambda: train(loss_of))
    assert (incident.cause, incident.origin.line) == ("exp-overflow", line_of(loss_of) + 3)


def test_a_source_that_is_not_watched_is_unknown_and_trace_finds_it(tmp_path):
    def loss_of(out):
        return torch.ops.aten.sqrt(out * 0).sum()

    incident = stopped(tmp_path, lambda: train(loss_of))
    assert incident.cause == "unknown"
    assert "Ruled out: divergence" in incident.message
    assert "--trace" in incident.advice
    assert stopped(tmp_path, lambda: train(loss_of), trace=True).cause == "singular-gradient"


def test_the_last_sound_weights_and_state_are_saved(tmp_path):
    sound = train(scaled_by(1, 1), updates=2)
    stopped(tmp_path, lambda: train(scaled_by(1, 1, torch.nan)))
    saved = safetensors.torch.load_file(tmp_path / "incidents" / "0001" / "last_sound.safetensors")
    assert torch.equal(saved["Linear.weight"], sound.weight)
    assert saved["Adam.Linear.weight.step"] == 2


def test_the_stop_passes_an_except_clause_and_cannot_be_swallowed(tmp_path):
    def program():
        with pytest.raises(BaseException, match="unknown") as caught:
            train(scaled_by(torch.nan))
        assert not isinstance(caught.value, Exception)

    assert stopped(tmp_path, program).cause == "unknown"


@pytest.mark.filterwarnings("ignore::pytest.PytestUnhandledThreadExceptionWarning")
def test_harm_in_a_thread_counts(tmp_path):
    def program():
        (thread := threading.Thread(target=train, args=(LOSSES[0][1],))).start()
        thread.join()

    assert stopped(tmp_path, program).cause == LOSSES[0][0]


def test_recovery_skips_bad_updates_and_records_each(tmp_path):
    with surefoot.watch(tmp_path, recover=True):
        net = train(scaled_by(1, torch.nan, 1, torch.nan, 1), updates=5)
    (incident,) = IncidentLog(tmp_path).incidents
    assert net.weight.isfinite().all()
    assert (incident.count, incident.evidence["recovered_after_updates"]) == (2, [1, 3])


def test_recovery_has_a_limit(tmp_path):
    incident = stopped(tmp_path, lambda: train(LOSSES[0][1], updates=9), recover=True, max_recoveries=4)
    assert "after 4 recoveries" in incident.action
    assert [each.count for each in IncidentLog(tmp_path).incidents] == [4, 1]


@pytest.mark.parametrize("dtype", [torch.float32, torch.float64])
def test_recovery_undoes_a_step_that_went_bad_inside_the_optimiser(tmp_path, dtype):
    net = nn.Linear(3, 1, dtype=dtype)
    optimizer = torch.optim.Adam(net.parameters())
    with surefoot.watch(tmp_path, recover=True):
        for rate in (0.1, 0.1, torch.inf):
            before = copy.deepcopy([net.state_dict(), optimizer.state_dict()["state"]])
            optimizer.param_groups[0]["lr"] = rate
            net(torch.ones(3, dtype=dtype)).backward()
            optimizer.step()
    torch.testing.assert_close([net.state_dict(), optimizer.state_dict()["state"]], before, rtol=0, atol=0)
    assert "lr=inf" in IncidentLog(tmp_path).incidents[0].message


@pytest.mark.parametrize("recover", [False, True])
@pytest.mark.parametrize("save", [torch.save, safetensors.torch.save_file], ids=["torch", "safetensors"])
def test_bad_weights_never_replace_a_sound_file(tmp_path, save, recover):
    module, path = (torch if save is torch.save else safetensors.torch), tmp_path / "weights"
    path.write_bytes(b"sound")

    def program():
        net = nn.Linear(2, 2)
        net.weight.detach().numpy()[0, 0] = np.nan
        getattr(module, save.__name__)(net.state_dict(), path)

    assert "weight was about to be saved" in stopped(tmp_path, program, recover=recover).path[-1]
    assert path.read_bytes() == b"sound"


def test_a_file_is_kept_when_something_other_than_a_weight_is_nan(tmp_path):
    (path := tmp_path / "norm.pt").write_bytes(b"sound")
    with surefoot.watch(tmp_path):
        torch.save({"mean": torch.tensor([torch.nan])}, path)
    assert (tmp_path / "norm.pt.before-nan").read_bytes() == b"sound"


@pytest.mark.parametrize("part", ["weight", "running_var", "exp_avg"])
def test_a_poisoned_checkpoint_is_named_at_the_line_that_loads_it(tmp_path, part):
    net = nn.Sequential(nn.Linear(3, 4), nn.BatchNorm1d(4))
    optimizer = torch.optim.Adam(net.parameters())
    net(torch.randn(2, 3)).sum().backward()
    optimizer.step()
    saved = copy.deepcopy([net.state_dict(), optimizer.state_dict()])
    {"weight": saved[0]["0.weight"], "running_var": saved[0]["1.running_var"]}.get(
        part, saved[1]["state"][0]["exp_avg"]
    )[0] = torch.nan

    def program():
        net.load_state_dict(saved[0]), optimizer.load_state_dict(saved[1])
        train(torch.sum, net=net.eval())

    incident = stopped(tmp_path, program)
    assert (incident.cause, incident.origin.line) == ("poisoned-checkpoint", line_of(program) + 1)
    assert part in incident.message


@pytest.mark.parametrize(
    ("cause", "program"),
    [
        ("bad-scale", lambda: Normal(torch.zeros(2), -torch.ones(2), validate_args=False)),
        ("bad-scale", lambda: torch.normal(torch.zeros(2), -torch.ones(2))),
        ("logits-as-probs", lambda: Categorical(torch.ones(3).log_softmax(0))),
        ("logits-as-probs", lambda: np.random.RandomState(0).choice(2, p=[2.0, -1.0])),
        ("zero-sum-normalisation", lambda: torch.multinomial(torch.zeros(2, 3), 1)),
        ("unknown", lambda: np.random.default_rng(0).choice(2, p=[0.3, 0.3])),
    ],
)
def test_invalid_numbers_for_a_sampler_are_harm(tmp_path, cause, program):
    assert stopped(tmp_path, program).cause == cause


def test_a_program_keeps_its_own_errors_and_the_refusals_that_it_catches(tmp_path):
    with surefoot.watch(tmp_path), pytest.raises(RuntimeError):
        torch.multinomial(torch.zeros(3), 1)
    with pytest.raises(ValueError, match="same size"), surefoot.watch(tmp_path):
        np.random.choice(2, p=np.float32([0.1, 0.2, 0.7]))
    assert not (tmp_path / "incidents").exists()


def test_a_softmax_changed_by_torch_itself_is_not_corruption(tmp_path):
    assert stopped(tmp_path, lambda: torch.multinomial(torch.ones(3).softmax(0).sub_(1), 1)).cause == "unknown"


@pytest.mark.parametrize(
    ("warning", "loss_of"),
    [
        ("loss-broadcast", lambda out: (out[:, :1] - torch.ones(5)).square().mean()),
        (None, lambda out: (out[:, 0][:, None] - torch.ones(5)).square().mean()),
        (None, lambda out: ((out[:, :1] - torch.ones(5)), out.square().mean())[1]),
    ],
)
def test_a_broadcast_is_warned_of_only_if_unmeant_and_in_the_loss(tmp_path, capsys, warning, loss_of):
    with surefoot.watch(tmp_path):
        train(loss_of)
    assert capsys.readouterr().err.count("warning: loss-broadcast") == (warning is not None)


def test_runaway_growth_is_warned_of_and_is_no_incident(tmp_path, capsys):
    with surefoot.watch(tmp_path):
        train(scaled_by(*1.5 ** np.arange(40)), updates=40)
    assert capsys.readouterr().err.count("warning: runaway-growth") == 1
    assert not (tmp_path / "incidents").exists()


@pytest.mark.parametrize(("favourite", "warned"), [(0, True), (1, False)])
def test_collapse_is_warned_of_only_if_the_return_does_not_rise(tmp_path, capsys, favourite, warned):
    class Lever(gym.Env):
        def reset(self):
            return np.zeros(1), {}

        def step(self, action):
            return np.zeros(1), float(action), False, False, {}

    torch.manual_seed(0)
    with surefoot.watch(tmp_path):
        env = Lever()
        for episode in range(200):
            env.reset()
            for _ in range(15):
                env.step(int(torch.multinomial((torch.eye(2)[favourite] * episode / 10).softmax(0), 1)))
    assert ("warning: policy-collapse" in capsys.readouterr().err) == warned


def test_a_failing_guard_warns_once_and_stands_aside(tmp_path, capsys, monkeypatch):
    monkeypatch.setattr("surefoot.guard.watching.hooks.states.peak", lambda tensors: 1 / 0)
    with surefoot.watch(tmp_path):
        net = train(torch.sum)
    assert capsys.readouterr().err.count("the guard failed") == 1
    assert torch.equal(net.weight, train(torch.sum).weight)


def test_every_file_of_the_guard_is_known_as_its_own_and_no_other_is():
    package = Path(surefoot.__file__).parent
    for file in package.rglob("*.py"):
        in_guard = file.is_relative_to(package / "guard")
        assert frames.is_guards(str(file)) == in_guard
        assert file.is_relative_to(late_start._GUARD) == in_guard
        assert not frames.is_users(str(file))


def test_every_hook_is_removed_afterwards(tmp_path):
    owners = (torch, torch.Tensor, torch.nn.functional, torch.autograd, np, np.random, Categorical, nn.Module, gym.Env)

    def state():
        return [{name: id(value) for name, value in vars(owner).items() if callable(value)} for owner in owners]

    train(torch.sum)
    before, modes = state(), np.geterr()
    stopped(tmp_path, lambda: train(LOSSES[0][1]))
    assert (state(), np.geterr(), np.geterrcall(), Watcher.active) == (before, modes, None, None)
    assert torch.tensor([torch.tensor(1.0), torch.tensor(2.0)]).tolist() == [1, 2]


def test_numpy_warns_and_keeps_quiet_exactly_as_it_would(tmp_path):
    def program():
        with warnings.catch_warnings(record=True) as seen:
            warnings.simplefilter("always")
            np.log(np.zeros(1))
            with np.errstate(divide="ignore"):
                np.log(np.array([0.0, -1.0]))
            with np.errstate(all="raise"), pytest.raises(FloatingPointError):
                np.log(np.zeros(1))
            old = np.seterr(all="ignore")
            np.log(np.zeros(1))
            np.seterr(**old)
            np.float32(1) / np.float32(0)
        return old, [(str(warning.message), warning.filename, warning.lineno) for warning in seen]

    with surefoot.watch(tmp_path):
        watched = program()
    assert watched == program()


def test_stand_ins_pass_for_the_originals(tmp_path):
    original = torch.exp
    with surefoot.watch(tmp_path):
        assert torch.exp is not original
        assert {original: "found"}[torch.exp] == "found"
        saved = pickle.dumps((torch.exp, np.random.default_rng(0)))
        assert isinstance(copy.deepcopy(np.random.default_rng(0)), np.random.Generator)
        assert nn.LazyLinear(2).to(torch.float64)(torch.ones(3).double()).shape == (2,)
        assert torch.ones(2, device="meta").exp().is_meta
    assert pickle.loads(saved)[0] is original


def test_no_graph_is_kept_alive(tmp_path):
    class Marker:
        pass

    def forward(weight):
        hidden = weight * 2
        hidden.grad_fn.metadata["marker"] = marker = Marker()
        masked = hidden.masked_fill(hidden > 1, -torch.inf).softmax(0)
        torch.where(hidden > 0, hidden.sqrt() + hidden.log(), masked).sum()
        return weakref.ref(marker)

    gc.disable()
    try:
        with surefoot.watch(tmp_path):
            assert forward(torch.tensor([-1.0, 0.0, 1.0], requires_grad=True))() is None
    finally:
        gc.enable()


def test_memory_does_not_grow_with_the_length_of_a_run(tmp_path):
    def loss_of(out):
        ignored = torch.log(out.detach()) * 2
        return out.masked_fill(ignored.isnan() & (torch.arange(4) > 0), -torch.inf).log_softmax(1)[:, 0].mean()

    def size_after(updates):
        train(loss_of, updates=updates)
        gc.collect()
        sys._clear_type_cache()  # Python keeps up to 4,096 attribute names there, and torch keeps making new ones.
        return tracemalloc.get_traced_memory()[0]

    with surefoot.watch(tmp_path):
        train(loss_of, updates=100)
        tracemalloc.start()
        sizes = size_after(100), size_after(400)
        tracemalloc.stop()
    assert sizes[1] - sizes[0] < 30_000


@pytest.mark.filterwarnings("ignore:.*torch.jit.trace")
def test_a_traced_network_passes_the_tracers_own_check(tmp_path):
    net, inputs = nn.Sequential(nn.Linear(3, 4), nn.Softmax(-1), nn.Linear(4, 1)), torch.ones(2, 3)
    with surefoot.watch(tmp_path):
        traced = torch.jit.trace(net, inputs)
    assert torch.equal(traced(inputs), net(inputs))


def test_a_loss_that_overflows_shows_its_targets_too(tmp_path):
    targets = torch.full((5, 4), 3e38)
    incident = stopped(tmp_path, lambda: train(lambda out: nn.functional.mse_loss(out, targets, reduction="sum")))
    assert "to 3e+38 gave inf" in incident.message


def test_a_product_is_not_called_by_the_name_of_one_factor(tmp_path):
    incident = stopped(tmp_path, lambda: train(lambda out: (1 / ((out - 1) * 0)).sum()))
    assert "is 0: a factor of it is a difference" in incident.message
