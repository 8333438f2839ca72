"""The figures of dialogue in words. DATA is a MultiWOZ folder with a val split; OUT takes the run.

python benchmarks/dialogue_text.py DATA OUT [KEY=VALUE ...]

It trains the preset, with any settings given, unless OUT holds its run already. A quarter of the val split is held out.
Its goals are played through `say` and `respond`, and its sentences are the user's words.
"""

import logging
import statistics
import sys
import time
from pathlib import Path
from random import Random

import numpy as np
import torch
from dialogue import hold_out

import surefoot
from surefoot.config.text import parse_overrides
from surefoot.tasks.dialogue.corpora.corpus import open_corpus
from surefoot.tasks.dialogue.judge import Judge
from surefoot.tasks.dialogue.user import User
from surefoot.tasks.dialogue.words.lexicon import Lexicon
from surefoot.tasks.dialogue.words.speaker import Speaker
from surefoot.tasks.dialogue.words.utterances import Context, real_utterances

ROUNDS, TURNS = 2, 20
"""Each goal is played this many times."""


def play(goal, database, answer, random):
    """Whether a dialogue succeeds, and its turns. No place is full, as in any conversation."""
    user, judge = User(goal, database, random), Judge(goal, database)
    said, turns = user.speak(), 0
    while not user.has_left and turns < TURNS:
        acts = answer(said)
        judge.hear(acts, said[-1].domain)
        said, turns = user.respond(acts), turns + 1
    return not any(judge.verdict(errand).faults for errand in user.errands.values()), turns


def through_the_api(run, data):
    corpus, agent, seconds = open_corpus(str(data), "test", evaluation=True), surefoot.load(run), []
    lexicon = Lexicon(corpus.database)
    speaker = Speaker(list(real_utterances(corpus.recordings, lexicon)), lexicon, for_checks=True)

    def in_words(talk, random):
        def answer(said):
            text, start = " ".join(speaker.speak(said, Context(), random).words), time.process_time()
            reply = talk.say(text)
            seconds.append(time.process_time() - start)
            return reply.acts

        return answer

    for name, way in {"respond": lambda talk, _: talk.respond, "say": in_words}.items():
        goals = [(goal, Random(seed)) for seed, goal in enumerate([*corpus.goals.values()] * ROUNDS)]
        played = [play(goal, corpus.database, way(agent.converse(), random), random) for goal, random in goals]
        success, turns = np.mean(played, 0)
        print(f"{name}: success {success:.3f} in {turns:.1f} turns, over {len(played)} dialogues", flush=True)
    median, longest = 1000 * statistics.median(seconds), 1000 * max(seconds)
    print(f"A turn of say takes {median:.0f} ms of one core at the median, and {longest:.0f} ms at most")


def main(data, out, *settings):
    held, run = hold_out(Path(data), Path(out, "data")), Path(out, "run")
    if not run.exists():
        start = time.process_time()
        summary = surefoot.train("dialogue-text", run, env={"data": held}, **parse_overrides(list(settings))).summary
        print(f"{time.process_time() - start:.0f} CPU seconds, {summary['incidents']} incidents")
    torch.set_num_threads(1)
    through_the_api(run, held)
    for words in (False, True):
        rule = {"env.split": "test", "env.words": words, "policies.system.player": "scripted", "threads": 1}
        scores = surefoot.evaluate(run, episodes=249 * ROUNDS, **rule)["metrics"]
        print(f"The rule policy, words={words}: success {scores['success']:.3f} in {scores['turns']:.1f} turns")
    print("Understanding:", ", ".join(f"{x} {scores[f'understanding_{x}']:.3f}" for x in ("f1", "precision", "recall")))


if __name__ == "__main__":
    logging.getLogger("surefoot").setLevel(logging.ERROR)
    if len(sys.argv) < 3:
        sys.exit(__doc__)
    main(*sys.argv[1:])
