import pytest
import torch
from torch import nn

from surefoot.guard.diagnosis.trace import diagnose
from tests.guard.programs import LOSSES, line_of


def diagnose_loss(loss_of, inputs=None):
    torch.manual_seed(0)
    net = nn.Linear(3, 4)
    inputs = torch.randn(5, 3) if inputs is None else inputs
    return diagnose(lambda: loss_of(net(inputs)).backward(), net.parameters())


@pytest.mark.filterwarnings("ignore:std")
@pytest.mark.parametrize(("cause", "loss_of"), LOSSES)
def test_the_cause_and_the_line_are_named(cause, loss_of):
    incident = diagnose_loss(loss_of)
    assert incident.cause == cause
    assert (incident.origin.file, incident.origin.line) == (loss_of.__code__.co_filename, line_of(loss_of))


def test_the_operators_inputs_are_kept():
    incident = diagnose_loss(lambda out: (out * 0 + 100).exp().sum())
    assert torch.equal(incident.tensors["input0"], torch.full((5, 4), 100.0))


def test_a_bad_input_is_a_bad_observation_even_if_tanh_hides_it_from_the_loss():
    inputs = torch.tensor([[0.0, torch.inf, 1.0]])
    assert diagnose_loss(lambda out: out.tanh().sum(), inputs).cause == "bad-observation"


def test_a_sound_step_gives_nothing_and_leaves_no_mode_behind():
    assert diagnose_loss(lambda out: out.masked_fill(out < -0.9, -torch.inf).softmax(-1).square().sum()) is None
    assert torch._C._len_torch_dispatch_stack() == 0
