"""The outcomes of all runs as one table: which names are outputs, and which runs failed."""

from collections import Counter
from collections.abc import Collection, Sequence
from dataclasses import replace

import numpy as np
import pandas as pd

from lightemu.errors import listing
from lightemu.simulators.outcomes import Outcome


def settle(outcomes: Collection[Outcome]) -> tuple[list[str], list[Outcome]]:
    """The outputs, and the outcomes with a failure wherever they do not give just those."""
    names = _output_names([outcome for outcome in outcomes if not outcome.failure])
    return names, [_checked(outcome, names) for outcome in outcomes]


def _output_names(finished: list[Outcome]) -> list[str]:
    """The numbers of the commonest result. None or text is a gap in an output if another run fills it."""
    if not finished:
        return []
    usual = Counter(tuple(outcome.values) for outcome in finished).most_common(1)[0][0]
    blanks = {name for outcome in finished if tuple(outcome.values) == usual for name in outcome.notes}
    fuller = (each.values for each in finished if set(usual) <= set(each.values) <= {*usual, *blanks})
    fullest = max(fuller, key=len)
    return list(fullest)


def _checked(outcome: Outcome, names: list[str]) -> Outcome:
    values = outcome.values
    if set(values) == set(names):
        return outcome
    if list(values) == [f"y{number + 1}" for number in range(len(names))] and not outcome.notes:
        # An earlier call had no names for them.
        return replace(outcome, values=dict(zip(names, values.values(), strict=True)))
    lacking = [name for name in names if name not in values]
    if lacking and set(lacking) <= set(outcome.notes):
        reason = f"Output {lacking[0]!r} should be a number, but is {outcome.notes[lacking[0]]!r}."
        return replace(outcome, failure=outcome.failure or reason)
    reason = f"It returned {listing(values)}, but most runs return {listing(names)}."
    return replace(outcome, values={}, failure=outcome.failure or reason)


def tabulate_outcomes(outcomes: Sequence[Outcome], labels: pd.Index) -> pd.DataFrame:
    """Runs by outputs. `attrs` has the reasons for failures, and all that was not a number."""
    names, outcomes = settle(outcomes)
    index = labels[[outcome.row for outcome in outcomes]] if len(outcomes) < len(labels) else labels
    rows = [[outcome.values.get(name, np.nan) for name in names] for outcome in outcomes]
    table = pd.DataFrame(rows, index=index, columns=names, dtype=float)
    labelled = list(zip(index, outcomes, strict=True))
    table.attrs["failures"] = {label: outcome.failure for label, outcome in labelled if outcome.failure}
    notes: dict[str, dict[object, str | None]] = {}
    for label, outcome in labelled:
        for name, note in outcome.notes.items():
            if name not in names and (note is not None or not outcome.failure):
                notes.setdefault(name, {})[label] = note
    if notes:
        table.attrs["notes"] = notes
    return table
