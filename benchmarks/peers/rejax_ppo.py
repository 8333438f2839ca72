"""rejax's PPO on gymnax's CartPole: python rejax_ppo.py SEED"""

import sys

import jax
import numpy as np
import rejax
import tally

traced = {}


class Reporting(rejax.PPO):
    """rejax keeps no training returns, so this passes on where episodes ended. CartPole's return is its length."""

    def collect_trajectories(self, state):
        state, rollout = super().collect_trajectories(state)
        traced["ended"] = rollout.done
        return state, rollout


def main(seed: int) -> None:
    ppo = Reporting.create(
        env="CartPole-v1",
        agent_kwargs={"activation": "tanh", "hidden_layer_sizes": tally.HIDDEN},
        num_envs=tally.ENVS,
        num_steps=tally.ROLLOUT_STEPS,
        num_epochs=tally.EPOCHS,
        num_minibatches=tally.MINIBATCHES,
        learning_rate=tally.LEARNING_RATE,
        gamma=tally.GAMMA,
    )
    update = jax.jit(lambda state: (ppo.train_iteration(state), traced["ended"]))
    state, seen, lengths = jax.jit(ppo.init_state)(jax.random.PRNGKey(seed)), tally.Tally(), np.zeros(tally.ENVS)
    while seen.goes_on():
        state, ended = update(state)
        returns = []
        for now in np.asarray(ended):
            lengths += 1
            returns += lengths[now].tolist()
            lengths[now] = 0
        seen.add_update(returns)
    seen.print()


if __name__ == "__main__":
    main(int(sys.argv[1]))
