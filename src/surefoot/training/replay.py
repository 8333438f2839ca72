"""Runs a failed update again under the tracer: when it fails, and later from its incident."""

from collections.abc import Mapping
from pathlib import Path
from typing import Any

import torch
from torch import Tensor

from surefoot.config.schema import Algorithm
from surefoot.guard.incidents import Incident, read_incident
from surefoot.policy.network import Blueprint, Policy
from surefoot.runs import trees
from surefoot.training.batches import Batch
from surefoot.training.learner import Learner
from surefoot.training.objective import Coefficients, objective_for

_WEIGHTS, _BATCH = "weights/", "batch/"


def _trace(policy: Policy, algorithm: Algorithm, minibatch: Batch, coefficients: Coefficients) -> Incident | None:
    from surefoot.guard.trace import diagnose

    objective = objective_for(minibatch)(policy, algorithm)

    def step() -> Tensor:
        loss, _ = objective(minibatch, coefficients)
        loss.backward()
        return loss

    try:
        return diagnose(step, policy.train().parameters())
    finally:
        policy.eval().zero_grad()


def with_evidence(
    found: Incident | None, weights: Mapping[str, Tensor], fields: Mapping[str, Tensor], evidence: dict[str, Any]
) -> Incident:
    """What the tracer `found`, with all that `replay_update` needs."""
    incident = found or Incident(
        "divergence", "Each entry of the gradient was finite, but they were so large that their norm overflowed."
    )
    incident.tensors |= {_WEIGHTS + name: tensor.clone() for name, tensor in weights.items()}
    incident.tensors |= {_BATCH + name: field for name, field in fields.items()}
    incident.evidence |= {"replay": "update", **evidence}
    return incident


def trace_update(learner: Learner, minibatch: Batch, algorithm: Algorithm) -> Incident:
    """Why `minibatch` gives a bad gradient."""
    policy = learner.policy
    weights = trees.clone(dict(policy.state_dict()))  # Tracing may move the statistics of a user's encoder.
    evidence = {
        "blueprint": policy.blueprint.to_json(),
        "algorithm": algorithm.model_dump(mode="json"),
        "coefficients": {name: float(value) for name, value in learner.coefficients._asdict().items()},
    }
    found = _trace(policy, algorithm, minibatch, learner.coefficients)
    return with_evidence(found, weights, minibatch.fields, evidence)


def replay_update(incident_folder: Path) -> Incident | None:
    """What the saved minibatch does to the saved weights, with the user's encoder and loss as they are now."""
    incident = read_incident(incident_folder)

    def saved(prefix: str) -> dict[str, Tensor]:
        found = incident.tensors.items()
        return {name.removeprefix(prefix): torch.as_tensor(value) for name, value in found if name.startswith(prefix)}

    if "board" in incident.evidence:
        from surefoot.training.selfplay.learner import trace_again

        return trace_again(incident.evidence, saved(_WEIGHTS), saved(_BATCH))
    policy = Policy(Blueprint.from_json(incident.evidence["blueprint"]))
    policy.load_state_dict(saved(_WEIGHTS))
    coefficients = Coefficients(**{name: torch.tensor(x) for name, x in incident.evidence["coefficients"].items()})
    return _trace(policy, Algorithm(**incident.evidence["algorithm"]), Batch(saved(_BATCH)), coefficients)
