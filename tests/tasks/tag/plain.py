"""Tag's rules once more, slowly and plainly, for one env. Each step gives the observations, rewards and the end."""

import cmath
import math
from dataclasses import dataclass

import numpy as np


@dataclass
class Body:
    tagger: bool
    place: complex
    heading: float
    speed: float = 0.0
    acceleration: float = 0.0
    alive: bool = True


class PlainTag:
    def __init__(self, options, x, y, heading):
        self.o, self.time = options, 0
        self.bodies = [Body(a < options.num_taggers, complex(x[a], y[a]), heading[a]) for a in range(len(x))]

    def step(self, actions):
        o = self.o
        self.time += 1
        rewards = [self.move(body, *action) for body, action in zip(self.bodies, actions, strict=True)]
        observations = self.observe()
        for index, runner in enumerate(self.bodies):
            if runner.alive and not runner.tagger:
                distance, tagger = min((abs(self.bodies[a].place - runner.place), a) for a in range(o.num_taggers))
                if distance < o.tagging_distance * o.grid_length:
                    rewards[index] += o.tag_penalty_for_runner
                    rewards[tagger] += o.tag_reward_for_tagger
                    runner.alive = not o.runner_exits_game_after_tagged
                if runner.alive and self.time == o.episode_length:
                    rewards[index] += o.end_of_game_reward_for_runner
        over = self.time == o.episode_length or not any(body.alive and not body.tagger for body in self.bodies)
        return observations, rewards, over

    def move(self, body, accelerate, turn):
        o = self.o
        turns = [0, *np.linspace(o.min_turn, o.max_turn, o.num_turn_levels)]
        accelerations = [0, *np.linspace(o.min_acceleration, o.max_acceleration, o.num_acceleration_levels)]
        top = o.max_speed * (o.skill_level_tagger if body.tagger else o.skill_level_runner)
        body.heading = (body.heading + turns[turn]) % math.tau * body.alive
        body.acceleration += accelerations[accelerate]
        body.speed = np.clip(body.speed + body.acceleration, 0, top) * body.alive
        if body.speed <= 0 or body.speed >= top:
            body.acceleration = 0.0
        aim = body.place + cmath.rect(body.speed, body.heading)
        body.place = complex(*np.clip([aim.real, aim.imag], 0, o.grid_length))
        step_reward = o.step_penalty_for_tagger if body.tagger else o.step_reward_for_runner
        return body.alive * (step_reward + o.edge_hit_penalty * (aim != body.place))

    def observe(self):
        return [(self.own_view if self.o.frame == "own" else self.arena_view)(body) for body in self.bodies]

    def nearest(self, me, among):
        return sorted(
            (b for b in among if b.alive and me.alive), key=lambda other: round(abs(other.place - me.place), 6)
        )

    def observed(self, me):
        others = [body for body in self.bodies if body is not me]
        count = self.o.num_other_agents_observed
        return others if self.o.use_full_observation else [*self.nearest(me, others), *[None] * count][:count]

    def arena_view(self, me):
        def features(other):
            offset, unit = (other.place - me.place) / (self.o.grid_length * 2**0.5), self.o.max_speed
            changes = [(other.speed - me.speed) / unit, (other.acceleration - me.acceleration) / unit]
            differences = [offset.real, offset.imag, *changes, (other.heading - me.heading) / math.tau]
            return [*np.multiply(differences, me.alive), other.tagger, other.alive]

        rows = [features(other) if other else [0] * 7 for other in self.observed(me)]
        return [*np.transpose(rows).flatten(), me.alive * self.time / self.o.episode_length]

    def own_view(self, me):
        o, turn = self.o, cmath.rect(1, -me.heading)

        def features(other):
            if not (other and other.alive):
                return [0] * 7
            offset = (other.place - me.place) * turn
            direction = offset / max(abs(offset), 1e-6)
            velocity = cmath.rect(other.speed / o.max_speed, other.heading) * turn
            distance = abs(offset) / o.grid_length
            return [direction.real, direction.imag, distance, velocity.real, velocity.imag, other.tagger, 1]

        place = 2 * me.place / o.grid_length - (1 + 1j)
        own = [me.speed / o.max_speed, me.acceleration / o.max_speed, (-place * turn).real, (-place * turn).imag]
        own += [1 - abs(place.real), 1 - abs(place.imag), self.time / o.episode_length]
        opponent = next(iter(self.nearest(me, [b for b in self.bodies if b.tagger != me.tagger])), None)
        return me.alive * np.concatenate([own, *map(features, [opponent, *self.observed(me)])])


class PlainGridTag:
    MOVES = np.array([(0, 0), (1, 0), (-1, 0), (0, 1), (0, -1)])

    def __init__(self, options, x, y):
        self.o, self.time, self.cells = options, 0, np.stack([x, y], 1)

    def step(self, actions):
        o = self.o
        self.time += 1
        aims = self.cells + self.MOVES[actions[:, 0]]
        self.cells = aims.clip(0, o.grid_length)
        tagged = (self.cells[:-1] == self.cells[-1]).all(1).any()
        pay = (o.tag_reward_for_tagger, -o.tag_penalty_for_runner)
        taggers, runner = pay if tagged else (-o.step_cost_for_tagger, o.step_cost_for_tagger)
        rewards = [taggers] * o.num_taggers + [runner] - o.wall_hit_penalty * (aims != self.cells).any(1)
        return self.observe(), rewards, tagged or self.time == o.episode_length

    def observe(self):
        places, clock, one_hot = (
            self.cells / self.o.grid_length,
            self.time / self.o.episode_length,
            np.eye(len(self.cells)),
        )
        if self.o.use_full_observation:
            return [[*places.T.flatten(), *one_hot[-1], *me, clock] for me in one_hot]
        nearest = np.square(self.cells[:-1] - self.cells[-1]).sum(1).argmin()
        return [*([*own, *places[-1], 0, clock] for own in places[:-1]), [*places[-1], *places[nearest], 1, clock]]
