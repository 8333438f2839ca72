"""On-policy learning, as the commands see it."""

import contextlib
import logging
from collections.abc import Mapping
from typing import Any

import torch

from surefoot.config.layers import Layer
from surefoot.config.schema import Algorithm, Config, keys_under
from surefoot.envs.batch import BatchEnv
from surefoot.envs.game import Game
from surefoot.guard.incidents import Incident
from surefoot.methods.on_policy.learner import PolicyLearner
from surefoot.methods.on_policy.losses import loss_of_first_release
from surefoot.methods.on_policy.ranks.leader import Leader
from surefoot.methods.on_policy.trainer import OnPolicy
from surefoot.methods.on_policy.variants import METHOD, VARIANTS
from surefoot.policy.agent import Agent
from surefoot.policy.network import Policy, PolicySpec
from surefoot.rollouts.curriculum import Curriculum
from surefoot.rollouts.evaluation import Evaluator, against_opponent, evaluation_env
from surefoot.rollouts.policies import load_agent, load_policy, load_policy_map, main_group
from surefoot.rollouts.video import Length, Video, drawing_env, record_env
from surefoot.runs.checkpoints import Checkpoint
from surefoot.runs.folder import Folder
from surefoot.runtime.devices import borrowed_torch
from surefoot.runtime.faults import LogOnce, Reporter
from surefoot.runtime.seeds import borrowed_generators, derive_seed
from surefoot.sources.making import World
from surefoot.sources.stored import Opened, opened, policy_checkpoint, trainer_state
from surefoot.training.trainer import Trainer
from surefoot.updates.tracing import saved_minibatch

_log = logging.getLogger("surefoot")


class OnPolicyMethod:
    name = METHOD
    algorithms = tuple(VARIANTS)
    plays: type[BatchEnv | Game] = BatchEnv
    keys = (
        *(key for key in keys_under("algorithm", "network") if key not in ("network.blocks", "network.channels")),
        *("policies", "league", "curriculum", "imitation"),
        *("target_return", "env_workers", "guard.fault_reward", "eval.transcripts"),
    )

    def defaults(self, device: str) -> Layer:
        return {}

    def trainer(
        self, config: Config, world: World, reporter: Reporter, resumed: Checkpoint | None, stack: contextlib.ExitStack
    ) -> Trainer[Any]:
        if config.workers > 1:
            return Leader(config, world, reporter, resumed, stack)
        return OnPolicy(config, reporter, resumed, stack, world=world)

    def learner(self, incident: Incident) -> PolicyLearner:
        evidence = incident.evidence
        spec = PolicySpec.from_json(evidence["blueprint"])
        settings = {"algorithm": Algorithm(**evidence["algorithm"]), "network": spec.network, "fused": False}
        learner = PolicyLearner(Policy(spec), Config(source="").model_copy(update=settings), learning_rate=0.0)
        learner.use_loss(evidence.get("loss") or loss_of_first_release(saved_minibatch(incident)))
        learner.load_coefficients(evidence["coefficients"])
        return learner

    def evaluate(self, run: Opened, group: str) -> dict[str, Any]:
        with contextlib.closing(evaluation_env(run.config)) as env:
            for line in env.left_out:
                _log.warning("%s", line)
            policy_map = load_policy_map(run.checkpoint, env, run.config)
            return Evaluator(run.config, env, policy_map, group, LogOnce())(trainer_state(run.checkpoint))

    def load(self, run: Folder, checkpoint: Checkpoint, group: str, device: str, settings: Mapping[str, Any]) -> Agent:
        with borrowed_torch(torch.device("cpu"), 0):  # Building a network draws random numbers.
            return load_agent(policy_checkpoint(checkpoint, settings), group, device)

    def export(self, checkpoint: Checkpoint, group: str, unity: bool) -> bytes:
        from surefoot.policy.export import to_onnx

        return to_onnx(load_policy(checkpoint, checkpoint.record["groups"][group]), unity)

    def video(self, run: Folder, which: str | int, length: Length, settings: Layer) -> Video:
        with (
            opened(run, settings, which) as (_, checkpoint, config),
            borrowed_torch(torch.device("cpu"), config.seed, 1),
            contextlib.closing(drawing_env(config)) as env,
            borrowed_generators(derive_seed(config.seed, "evaluation actions")),
        ):
            video, name = Video(env, length), main_group(checkpoint, None)
            team = next(group.team for group in env.groups if group.name == name)
            policy_map = against_opponent(env, load_policy_map(checkpoint, env, config), team, config)
            Curriculum(config, env, name).repeat(trainer_state(checkpoint).get("curriculum"), draws=0)
            record_env(video, env, policy_map, config, LogOnce())
        return video
