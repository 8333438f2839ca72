"""Turns a policy into an ONNX model, and hands it over only if onnxruntime gives the same answers as torch."""

import contextlib
import copy
import io
import logging
import os
import warnings
from collections.abc import Callable, Iterator
from typing import Any

import numpy as np
import torch
from gymnasium import spaces
from torch import Tensor, nn

from surefoot.config.references import describe_exception
from surefoot.envs.spaces import Route, leaf_name
from surefoot.errors import NumericalFault, SurefootError, import_extra
from surefoot.policy.board import GameNetwork
from surefoot.policy.exporting.graphs import BoardGraph, Case, PlainGraph, UnityGraph
from surefoot.policy.network import Policy

TRACED_ROWS, CHECKED_ROWS = 2, (1, 64)
"""Checking other batch sizes than the traced one shows that the batch axis is free."""
TOLERANCE = 1e-3
RANDOM_OUTPUTS = ("sampled_action", "continuous_actions", "discrete_actions")
Examples = Callable[[int], tuple[dict[str, Tensor], dict[str, Tensor]]]
"""From a number of rows to a graph's named inputs, and the outputs that it should give for them."""


def _leaf_values(policy: Policy, route: Route, rows: int, rng: np.random.Generator) -> Tensor:
    layout = policy.observation_layout
    leaf = copy.deepcopy(layout.leaves[route])
    if isinstance(leaf, spaces.Box) and route in layout.columns:
        # Near what training saw: far from it, the normaliser would clip everything to its bounds and hide mistakes.
        values = rng.standard_normal((rows, spaces.flatdim(leaf)))
        if policy.normaliser is not None:
            columns = layout.columns[route]
            values = values / policy.normaliser.scale[columns].numpy() + policy.normaliser.shift[columns].numpy()
        values = values.reshape(rows, *leaf.shape)
        if leaf_name(route) in (policy.spec.network.entities or ()):
            values[np.arange(leaf.shape[0]) >= rng.integers(leaf.shape[0] + 1, size=(rows, 1))] = 0
        return torch.tensor(values, dtype=torch.float32)
    leaf.seed(int(rng.integers(2**31)))
    samples = torch.tensor(np.stack([leaf.sample() for _ in range(rows)]))
    if route not in layout.images:
        return samples.long()
    return samples if samples.dtype == torch.uint8 else samples.float()


def _draw_case(policy: Policy, rows: int) -> Case:
    rng, actions = np.random.default_rng(rows), policy.actions.layout
    mask = rng.random((rows, actions.full_mask_size if policy.spec.forces_bits else actions.mask_size)) < 0.5
    for count, end in zip(actions.choices, np.cumsum(actions.choices), strict=True):
        mask[np.arange(rows), end - 1 - rng.integers(count, size=rows)] = True
    return Case(
        {route: _leaf_values(policy, route, rows, rng) for route in policy.observation_layout.leaves},
        torch.tensor(mask),
        torch.tensor(rng.uniform(-1, 1, (rows, policy.actor.memory_size)), dtype=torch.float32),
    )


@contextlib.contextmanager
def _quietly() -> Iterator[None]:
    """The exporter warns about its own internals. What matters of it, the check finds."""
    logger = logging.getLogger("torch.onnx")
    level = logger.level
    logger.setLevel(logging.ERROR)
    try:
        with warnings.catch_warnings():
            warnings.simplefilter("ignore")
            yield
    finally:
        logger.setLevel(level)


def _convert(graph: Any, examples: Examples) -> bytes:
    """With torch's TorchScript exporter, since its other one writes nothing below opset 18, and Unity reads 9."""
    inputs, outputs = examples(TRACED_ROWS)
    batched = [name for name, value in (inputs | outputs).items() if len(value) == TRACED_ROWS]
    file: Any = io.BytesIO()
    torch.onnx.export(
        graph,
        tuple(inputs.values()),
        file,
        input_names=list(inputs),
        output_names=list(outputs),
        dynamic_axes={name: {0: "batch"} for name in batched},
        opset_version=graph.opset,
        dynamo=False,
    )
    model = import_extra("onnx", "onnx").load_from_string(file.getvalue())
    for node in model.graph.node:  # It writes `movedim`'s negative axes as they are, which ONNX forbids.
        for order in (attribute.ints for attribute in node.attribute if attribute.name == "perm"):
            order[:] = [axis % len(order) for axis in order]
    return model.SerializeToString()


def _check(examples: Examples, model: bytes) -> None:
    onnx, runtime = import_extra("onnx", "onnx"), import_extra("onnxruntime", "onnx")
    onnx.checker.check_model(model)
    options = runtime.SessionOptions()
    options.intra_op_num_threads, options.log_severity_level = 1, 3
    session = runtime.InferenceSession(model, options, providers=["CPUExecutionProvider"])
    for rows in CHECKED_ROWS:
        inputs, expected = examples(rows)
        feed = {needed.name: inputs[needed.name].numpy() for needed in session.get_inputs()}
        for (name, wanted), got in zip(expected.items(), session.run(list(expected), feed), strict=True):
            if got.shape != wanted.shape or not np.isfinite(got).all():
                raise SurefootError(f"{name} should be finite and {list(wanted.shape)}, and is {list(got.shape)}")
            if name.partition(".")[0] not in RANDOM_OUTPUTS:
                wrong = ~np.isclose(got, wanted.numpy(), TOLERANCE, TOLERANCE).reshape(len(got), -1).all(1)
                # Rounding can settle a near tie between two options the other way.
                if wrong.sum() > (rows > 1 and not wanted.is_floating_point()):
                    raise SurefootError(f"{name} differs from torch's in {wrong.sum()} of {rows} rows")


def to_onnx(policy: Policy, unity: bool = False) -> bytes:
    """The bytes of a checked ONNX model of the actor, with its normaliser. `policy` is on the CPU."""
    graph = (UnityGraph if unity else PlainGraph)(policy)

    def examples(rows: int) -> tuple[dict[str, Tensor], dict[str, Tensor]]:
        case = _draw_case(policy, rows)
        return graph.inputs(case), graph.outputs(graph.expected(case))

    return _checked_model(policy, graph.eval(), examples)


def board_to_onnx(network: GameNetwork) -> bytes:
    """The same for the network of a `Game`, without the search."""
    graph, sizes = BoardGraph(network), network.spec

    def examples(rows: int) -> tuple[dict[str, Tensor], dict[str, Tensor]]:
        planes = torch.rand(rows, sizes.planes, sizes.height, sizes.width).round()
        mask = (torch.rand(rows, sizes.actions) < 0.5).scatter(1, torch.randint(sizes.actions, (rows, 1)), True)
        return {"observation": planes, "action_mask": mask}, dict(zip(graph.names, graph(planes, mask), strict=True))

    return _checked_model(network, graph.eval(), examples)


def _checked_model(policy: nn.Module, graph: nn.Module, examples: Examples) -> bytes:
    os.environ.setdefault("ORT_DISABLE_TELEMETRY", "1")  # Or onnxruntime reports its use to Microsoft.
    for module in ("onnx", "onnxruntime"):
        import_extra(module, "onnx")
    for name, tensor in policy.state_dict().items():
        if not tensor.isfinite().all():
            raise NumericalFault(f"Nothing was exported: the policy's {name} is not finite.")
    with torch.no_grad(), torch.random.fork_rng(devices=[]), _quietly():
        try:
            model = _convert(graph, examples)
        except Exception as error:
            reason = describe_exception(error.__cause__ or error)
            raise SurefootError(f"Nothing was exported: torch could not convert the policy. {reason}") from error
        try:
            _check(examples, model)
        except Exception as error:
            raise SurefootError(f"Nothing was exported: the model failed its check in onnxruntime: {error}.") from error
    return model
