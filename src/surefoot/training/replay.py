"""Runs a failed update again under the tracer: when it fails, and later from its incident."""

from pathlib import Path

import torch
from torch import Tensor

from surefoot.config.schema import Algorithm
from surefoot.guard.incidents import Incident, read_incident
from surefoot.policy.network import Blueprint, Policy
from surefoot.training.batches import Batch
from surefoot.training.learner import Learner
from surefoot.training.objective import Coefficients, Objective

_WEIGHTS, _BATCH = "weights/", "batch/"


def _trace(policy: Policy, algorithm: Algorithm, minibatch: Batch, coefficients: Coefficients) -> Incident | None:
    from surefoot.guard.trace import diagnose

    objective = Objective(policy, algorithm)

    def step() -> Tensor:
        loss, _ = objective(minibatch, coefficients)
        loss.backward()
        return loss

    try:
        return diagnose(step, policy.train().parameters())
    finally:
        policy.eval().zero_grad()


def trace_update(learner: Learner, minibatch: Batch, algorithm: Algorithm) -> Incident:
    """Why `minibatch` gives a bad gradient, with all that `replay_update` needs as evidence."""
    policy = learner.policy
    weights = {_WEIGHTS + name: tensor.clone() for name, tensor in policy.state_dict().items()}
    incident = _trace(policy, algorithm, minibatch, learner.coefficients) or Incident(
        "divergence", "Each entry of the gradient was finite, but they were so large that their norm overflowed."
    )
    incident.tensors |= weights | {_BATCH + name: field for name, field in minibatch.fields.items()}
    incident.evidence |= {
        "replay": "update",
        "blueprint": policy.blueprint.to_json(),
        "algorithm": algorithm.model_dump(mode="json"),
        "coefficients": {name: float(value) for name, value in learner.coefficients._asdict().items()},
    }
    return incident


def replay_update(incident_folder: Path) -> Incident | None:
    """What the saved minibatch does to the saved weights, with the user's encoder and loss as they are now."""
    incident = read_incident(incident_folder)

    def saved(prefix: str) -> dict[str, Tensor]:
        found = incident.tensors.items()
        return {name.removeprefix(prefix): torch.as_tensor(value) for name, value in found if name.startswith(prefix)}

    policy = Policy(Blueprint.from_json(incident.evidence["blueprint"]))
    policy.load_state_dict(saved(_WEIGHTS))
    coefficients = Coefficients(**{name: torch.tensor(x) for name, x in incident.evidence["coefficients"].items()})
    return _trace(policy, Algorithm(**incident.evidence["algorithm"]), Batch(saved(_BATCH)), coefficients)
