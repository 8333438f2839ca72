"""What each cause and warning means, and what to do about it. Imports nothing heavy: `surefoot explain` reads it."""

from dataclasses import dataclass


@dataclass(frozen=True)
class Cause:
    meaning: str
    sign: str  # the evidence that tells it from its neighbours
    advice: str


CAUSES: dict[str, Cause] = {
    "bad-observation": Cause(
        "The environment or the data gave an observation holding NaN or inf, in reply to ordinary actions.",
        "The number was bad before any layer saw it, and it then went into one.",
        "Repair or clip that feature where it is computed, or end the episode there.",
    ),
    "bad-reward": Cause(
        "The environment or a reward function gave NaN, inf or None as a reward.",
        "The number reached the loss through returns or targets, and never went into a layer.",
        "Give that case a finite reward, or drop the episodes in which it arises.",
    ),
    "huge-value": Cause(
        "The environment gave a finite number far beyond its usual ones, as a simulator does on its way to infinity.",
        "It is over 5,000 and 100 times the usual size, and too few episodes have had one like it.",
        "If the value is real, do nothing. Otherwise shorten the simulator's time step, or end the episode sooner.",
    ),
    "env-error": Cause(
        "The environment raised an exception, or its process died.",
        "The incident holds the traceback.",
        "Repair the line that the traceback names. A math error there is often a bad number on its way.",
    ),
    "empty-action-mask": Cause(
        "A mask ruled out every action, so a softmax had nothing to share the probability among.",
        "A whole row was -inf on its way into softmax, log_softmax or logsumexp.",
        "End the episode when no action is legal, or keep one action (such as waiting) always legal.",
    ),
    "zero-variance-normalisation": Cause(
        "A batch was divided by its own standard deviation, which was 0, or undefined because it held one sample.",
        "The divisor, or the NaN itself, came from std or var.",
        "Add an epsilon to the divisor, and skip batches of one sample: the epsilon does not help those.",
    ),
    "zero-sum-normalisation": Cause(
        "Weights were divided by their own sum or count, and that was 0.",
        "A division by a zero that came from sum, as when a mask is applied after the softmax.",
        "Mask the logits before the softmax, and handle a total of 0 (uniform weights, or skip the batch).",
    ),
    "log-of-zero": Cause(
        "A probability was rounded to exactly 0, and its logarithm was taken.",
        "The first bad operator is a log whose input is finite and holds a 0.",
        "Take log-probabilities from the logits (log_softmax, logsigmoid), or clamp before the log.",
    ),
    "zero-times-inf": Cause(
        "An infinity put there on purpose, as a mask or as padding, was multiplied by 0, which gives NaN.",
        "The infinity was written as a constant; it did not come from log or exp.",
        "Select with torch.where or masked_fill instead of multiplying, or mask with torch.finfo(dtype).min.",
    ),
    "exp-overflow": Cause(
        "The exponential of a log-ratio, a KL term or a score was too large for its type. The loss may stay finite.",
        "The first bad operator is exp, of a finite number, while the weights are of ordinary size.",
        "Clamp the exponent (to about +-20), or subtract its maximum first.",
    ),
    "bad-scale": Cause(
        "The scale of a distribution became negative, 0, or too large to square.",
        "The scale is out of range but is not NaN, which would be the echo of an earlier fault.",
        "Learn the logarithm of the scale and clamp it. If it keeps growing, lower the entropy bonus.",
    ),
    "squash-saturation": Cause(
        "An action squashed by tanh reached +-1, where neither atanh nor log(1 - a^2) is finite.",
        "The first bad operator is atanh, or a log of 1 - a^2, with |a| at least 1.",
        "Keep the value from before the tanh (TanhTransform(cache_size=1)), or clamp the action to +-0.999999.",
    ),
    "singular-gradient": Cause(
        "An operator was used where its derivative is not finite, even if only in the unused branch of a where.",
        "The loss is finite; the bad number appears in the backward pass, from a finite incoming gradient.",
        "Keep the operator's input away from that point: add an epsilon or clamp inside it, not after it.",
    ),
    "half-precision": Cause(
        "A float16 value passed 65,504, or was rounded to a 0 that then became a divisor.",
        "The same operator is finite in float32, and no GradScaler skipped the step.",
        "Use float32 or bfloat16 here. With float16 weights, Adam's eps must be at least 1e-4.",
    ),
    "bad-normaliser-statistics": Cause(
        "A running variance, kept from step to step, is negative or not finite although the data are sound.",
        "The square root of a negative number that came from stored state, not from this batch.",
        "Accumulate with Welford's method in float64, clamp the variance at 0, and check how it is restored.",
    ),
    "divergence": Cause(
        "Weights or values grew from update to update until plain arithmetic overflowed.",
        "The inputs of the first bad operator are finite but huge, and the weights have grown by orders of magnitude.",
        "Lower the learning rate, clip the gradient, and scale inputs and rewards to about 1.",
    ),
    "unbounded-action": Cause(
        "Nothing bounds the actions: they fed back and ran away, or were rescaled by bounds that are all but infinite.",
        "The actions or their bounds are huge while the weights are of ordinary size.",
        "Give the action space finite bounds such as [-1, 1], and clip actions before the environment uses them.",
    ),
    "logits-as-probs": Cause(
        "Raw scores were passed where probabilities were expected.",
        "The sampler's input is finite, clearly negative in places, and did not come from a softmax.",
        "Pass them as logits= (the first argument of Categorical is probs), or apply a softmax.",
    ),
    "simplex-rounding": Cause(
        "Sound probabilities were refused because rounding left their sum, or one entry, slightly off.",
        "Every entry is finite, none is clearly negative, and the sum is very close to 1.",
        "Pass logits instead, or convert to float64 and divide by the sum just before sampling.",
    ),
    "unwritten-memory": Cause(
        "Part of a buffer or a parameter was read before anything had been written to it.",
        "The bad number leads back to empty() or to a fill with NaN.",
        "Initialise it, or read only the rows that were filled: look for an off-by-one in the sampling.",
    ),
    "poisoned-checkpoint": Cause(
        "Weights, buffers or optimiser state held NaN or inf when they were loaded.",
        "They were bad right after loading, before any step.",
        "Load an earlier file: `surefoot check FOLDER` names the last sound one.",
    ),
    "transient-corruption": Cause(
        "An operator's output is impossible for its input, and is valid when computed again.",
        "The weights and inputs are sound, so something else wrote to that memory.",
        "Look for a write through an alias, a second CUDA context, a race between streams, or failing hardware.",
    ),
    "unknown": Cause(
        "A bad number did harm, but the evidence fits none of the known causes.",
        "The report lists what was seen and what was ruled out.",
        "Run again with `surefoot watch --trace`, which examines every operator.",
    ),
}

WARNINGS: dict[str, Cause] = {
    "policy-collapse": Cause(
        "The policy has become all but deterministic without getting any better.",
        "Entropy fell to about 0 while the return did not rise.",
        "Raise the entropy bonus or lower the learning rate, and check that the reward tells actions apart.",
    ),
    "runaway-growth": Cause(
        "Weights, gradients, logits or values keep growing. The run is still finite, but is heading for overflow.",
        "A magnitude rose by several orders over many updates.",
        "Lower the learning rate, clip the gradient, and check that the loss has a lower bound.",
    ),
    "env-stall": Cause(
        "A call of the environment has not returned.",
        "It has taken longer than guard.stall_seconds.",
        "Look for an endless loop or a lost connection there. Ctrl-C or SIGTERM still saves the run and stops it.",
    ),
    "loss-broadcast": Cause(
        "A [b, 1] tensor met a [b] one and made [b, b], so each sample is paired with every other sample's target.",
        "Such a product or difference went on into the loss.",
        "Give both the same shape, with squeeze(-1) or unsqueeze(-1).",
    ),
}
