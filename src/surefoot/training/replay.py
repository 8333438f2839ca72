"""Runs a failed update again under the tracer: when it fails, and later from its incident."""

import contextlib
from collections.abc import Mapping
from pathlib import Path
from typing import Any

import torch
from torch import Tensor

from surefoot.config import layers, references
from surefoot.config.schema import Algorithm
from surefoot.errors import Untrusted, UsageError
from surefoot.guard.incidents import Incident, read_incident
from surefoot.policy.network import Blueprint, Policy
from surefoot.runs import signing, stored, trees, trust
from surefoot.runs.folder import CONFIG
from surefoot.runs.opening import run_of
from surefoot.runs.trust import ENCODER, LOSS, Reference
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
    evidence: dict[str, Any] = {
        "blueprint": policy.blueprint.to_json(),
        "algorithm": algorithm.model_dump(mode="json"),
        "coefficients": {name: float(value) for name, value in learner.coefficients._asdict().items()},
    }
    evidence["signatures"] = [signing.sign(each) for each in _code_in(evidence)]
    found = _trace(policy, algorithm, minibatch, learner.coefficients)
    return with_evidence(found, weights, minibatch.fields, evidence)


def _code_in(evidence: dict[str, Any]) -> list[Reference]:
    sections = _sections(evidence)
    return [Reference(route, str(name)) for route in (ENCODER, LOSS) if (name := layers.at(sections, *route))]


def _sections(evidence: dict[str, Any]) -> layers.Layer:
    return {"network": layers.at(evidence, "blueprint", "network"), "algorithm": evidence.get("algorithm")}


def _settings_of(run: Path) -> layers.Layer:
    """Those of the run that an incident lies in, if they can be trusted. They say where its code is after a move."""
    with contextlib.suppress(UsageError):
        return stored.read_settings(run / CONFIG, quiet=True).vetted({})
    return {}


def _vet(evidence: dict[str, Any], folder: Path, given: layers.Layer) -> None:
    """Put into `evidence` the names by which its encoder and its loss may be imported."""
    code, sections, of_run = _code_in(evidence), _sections(evidence), _settings_of(run_of(folder))
    taken = {section: {key: layers.at(given, section, key)} for (section, key), _ in code}
    if any(values != taken.get(section) for section, values in given.items()):
        raise UsageError("A replay takes only network.encoder and algorithm.loss, in place of those that it had.")
    signatures, unsigned = evidence.get("signatures"), []
    for each in code:
        name, current = layers.at(given, *each.route), layers.at(of_run, *each.route)
        if name is None and current and references.same_code(each.name, current):
            name = current
        signed = isinstance(signatures, list) and signing.is_signed(each, signatures)
        if name is None and not signed and not trust.grant().everything:
            unsigned.append(str(each))
        sections[each.route[0]][each.route[1]] = name or each.name
    if unsigned:
        raise Untrusted(folder, unsigned)


def replay_update(incident_folder: Path, settings: Mapping[str, Any] | None = None) -> Incident | None:
    """What the saved minibatch does to the saved weights, with the user's encoder and loss as they are now."""
    incident = read_incident(incident_folder)
    _vet(incident.evidence, incident_folder, layers.layer(settings or {}))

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
