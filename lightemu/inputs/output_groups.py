"""Which outputs are fitted together when some runs lack some of them, and on which runs."""

from dataclasses import replace

import numpy as np

from lightemu.inputs.kinds import Categorical, Input, is_constant
from lightemu.inputs.runs import Runs
from lightemu.inputs.space import Space

FEW_GROUPS = 6  # each costs a fit
SHARES_LOST = (0.0, 0.025, 0.05, 0.1)  # of its own runs, that an output may give up to join a group


def group_outputs(present: np.ndarray) -> list[np.ndarray]:
    """The positions of each group's outputs, giving up as few runs as keeps the groups few.

    `present` is runs by outputs. There are more groups where fewer would cost some output too many runs.
    """
    patterns, pattern_of_output = np.unique(present.T, axis=0, return_inverse=True)
    for share in SHARES_LOST:
        group_of_pattern = _merged(patterns, share)
        if group_of_pattern.max() < FEW_GROUPS:
            break
    group_of_output = group_of_pattern[pattern_of_output.ravel()]
    return [np.flatnonzero(group_of_output == group) for group in range(group_of_pattern.max() + 1)]


def _merged(patterns: np.ndarray, share: float) -> np.ndarray:
    """Each pattern, from the fullest on, joins the group that it leaves with the most runs to spare."""
    if not share:
        return np.arange(len(patterns))
    counts, groups = patterns.sum(axis=1), np.empty(len(patterns), dtype=int)
    shared, needed, size = np.empty_like(patterns), np.empty(len(patterns)), 0
    for number in np.argsort(-counts, kind="stable"):
        spare = (shared[:size] & patterns[number]).sum(axis=1) - needed[:size]
        if size and spare.max() >= 0:
            groups[number] = spare.argmax()
            shared[spare.argmax()] &= patterns[number]
        else:
            groups[number], shared[size], needed[size] = size, patterns[number], (1 - share) * counts[number]
            size += 1
    return groups


def narrowed(runs: Runs) -> Runs:
    """Some of a table's runs, without the levels that they lack and the inputs that they hold constant."""
    kinds: dict[str, Input] = {}
    constants, inputs = dict(runs.constants), runs.space.decode(runs.x)
    for (name, kind), values in zip(runs.space.items(), runs.x.T, strict=True):
        if isinstance(kind, Categorical):
            seen = [kind.levels[int(code)] for code in np.unique(values)]
            if len(seen) > 1:
                kinds[name] = Categorical(seen)
            else:
                constants[name] = seen[0]
        elif is_constant(values):
            constants[name] = float(inputs[name].iloc[0])
        else:
            kinds[name] = kind
    if not kinds or np.array_equal(Space(kinds).level_counts, runs.space.level_counts):
        return runs
    space = Space(kinds)
    x = space.encode(inputs)
    return replace(runs, space=space, x=x, constants=constants, failed_x=x[:0], failed_labels=())
