"""What a design cannot tell about new points, however its runs are held out."""

import numpy as np

from lightemu.errors import listing
from lightemu.inputs.runs import Runs
from lightemu.inputs.ties import name_ties

FEWEST_POINTS = 10
LEAST_SPAN = 2 / 3  # of an input's range; ten random runs span more nine times in ten
PLACES_PER_INPUT = 3  # with fewer blocks, the error is often half or twice what they show
UNSEEN = 0.02  # the share of its variance over the space that an interaction has in the runs


def blind_spot(runs: Runs) -> str | None:
    """Why the runs cannot tell, as the end of a sentence, or None if they can."""
    spacing, names = runs.spacing, np.array(list(runs.space))
    if gap := gap_in_design(runs):
        return gap
    if runs.ties:  # Blocks along a tie can be far apart, and still say nothing of points off it.
        return f"some inputs move together in them: {name_ties(runs.ties)}"
    if spacing.matched_blocks is None:
        ratio = spacing.ratio(spacing.near_copies)
        return f"a typical point of it is {ratio:.1f} times as far from the runs as they are from each other"
    if (places := len(np.unique(spacing.matched_blocks))) < min(
        len(spacing.x), PLACES_PER_INPUT * len(names)
    ):
        return f"they gather at only {places} places among {len(names)} inputs"
    return None


def gap_in_design(runs: Runs) -> str | None:
    """One that no way of holding runs out would reveal."""
    spacing, names = runs.spacing, np.array(list(runs.space))
    numeric = runs.space.level_counts == 0
    spans = np.ptp(np.clip(spacing.x, 0, 1), axis=0)
    if len(spacing.x) >= FEWEST_POINTS and (short := numeric & (spans < LEAST_SPAN)).any():
        return f"they span only {spans[short].max():.0%} of the range of {listing(names[short], 5)}, or less"
    if pairs := _unseen_interactions(runs):
        shown = ", ".join(f"{first!r} with {second!r}" for first, second in pairs[:3])
        more = f", and {len(pairs) - 3} more pair(s)" if len(pairs) > 3 else ""
        return f"they never show how some inputs act together: {shown}{more}"
    if (switches := numeric & spacing.is_switch).sum() > numeric.sum() / 2:
        return f"nothing was run between the two values of {listing(names[switches], 5)}"
    return None


def matched_blocks(runs: Runs) -> np.ndarray:
    """For each run, the first of those that are held out with it."""
    found = None if gap_in_design(runs) else runs.spacing.matched_blocks
    return runs.near_copies if found is None else runs.spread_over_runs(found)


def _unseen_interactions(runs: Runs) -> list[tuple[str, str]]:
    """The pairs of numeric inputs whose product is, in these runs, all but a sum of the two."""
    numeric = np.flatnonzero(runs.space.level_counts == 0)
    x, names = runs.spacing.x[:, numeric], np.array(list(runs.space))[numeric].tolist()
    if len(x) < FEWEST_POINTS:
        return []
    x = (x - x.mean(axis=0)) / np.maximum(np.ptp(x, axis=0), 1e-300) * np.sqrt(12)
    squares, first, second = x**2, *np.triu_indices(len(names), 1)
    cross, skew = x.T @ x / len(x), squares.T @ x / len(x)
    pair = np.stack([first, second], axis=1)
    overlaps = np.stack([skew[first, second], skew[second, first]], axis=1)
    inverses = np.linalg.pinv(cross[pair[:, :, None], pair[:, None]], hermitian=True)
    variances = (squares.T @ squares / len(x) - cross**2)[first, second]
    left = variances - np.vecdot(overlaps, np.matvec(inverses, overlaps))
    return [(names[one], names[other]) for one, other in pair[left < UNSEEN]]
