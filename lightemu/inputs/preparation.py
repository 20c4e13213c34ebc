"""From the user's tables to `Runs`: what is refused, what is left out, and what is encoded."""

from collections.abc import Callable, Sequence
from functools import partial
from itertools import compress

import numpy as np
import pandas as pd

from lightemu.errors import InputError, listing, warn
from lightemu.inputs.columns import (
    UNLABELLED,
    Table,
    as_frame,
    as_matrix,
    as_numbers,
    name_runs,
    require_paired,
    select_columns,
)
from lightemu.inputs.failure_codes import (
    AMBIGUOUS,
    DECLARED,
    Limit,
    coded_values,
    find_coded,
    has_doubtful_floor,
    limit_values,
)
from lightemu.inputs.kinds import Categorical, Continuous, Input, Level, extremes, is_constant
from lightemu.inputs.labelled_arrays import ONE_QUANTITY
from lightemu.inputs.recognition import refuse_summary_rows
from lightemu.inputs.run_ids import labelled_by_id
from lightemu.inputs.runs import OUTPUT_RANGES, Runs, is_vanishing
from lightemu.inputs.space import Space
from lightemu.inputs.ties import name_ties
from lightemu.inputs.units import read_units

BEYOND_BOUNDS = 0.01  # as a share of each input's range; less may be a rounded bound
MOST_OUTPUTS, MOST_VALUES = 300_000, 100_000_000  # a fit takes some 50 bytes for each output of each run


def prepare_runs(
    inputs: Table,
    outputs: Table,
    space: Space | None = None,
    *,
    limits: Sequence[Limit] = (),
    is_field: bool = False,
    keep_partial: bool = False,
) -> Runs:
    """Check the user's tables, leave out failed runs and constant inputs, and encode the rest.

    `limits` are those that the emulator declares for its outputs. They are never failure codes.
    With `keep_partial`, a run that lacks only some outputs is kept, with NaN for those.
    """
    space = None if space is None else Space(space)
    frame = as_frame(inputs, "x", None if space is None else list(space))
    results = as_frame(outputs, "y", runs=len(frame))
    if not is_field:
        _require_room(*results.shape)
    refuse_summary_rows(frame)
    frame, results = labelled_by_id(frame, results, space or ())
    keepable = partial(has_inputs, frame, space) if keep_partial else None
    y, failed = read_outcomes(frame, results, limits=limits, keepable=keepable)
    columns, names = tuple(space or frame.columns.tolist()), tuple(results.columns.tolist())
    if both := [name for name in names if name in columns]:
        raise InputError(f"Column {listing(both)} is among both the inputs and the outputs. Keep it in one.")
    succeeded = frame[~failed] if failed.any() else frame
    y = y[~failed]
    if (absent := np.isnan(y).all(axis=0)).any():
        raise InputError(f"Output {listing(results.columns[absent])} has no value in any run. Leave it out.")
    space, constants = _varying_inputs(space or Space.from_data(succeeded), succeeded)
    x = space.encode(succeeded)
    _warn_beyond_bounds(space, x, succeeded.index)
    ends = np.array([np.nanmin(y, axis=0), np.nanmax(y, axis=0)]) if np.isnan(y).any() else extremes(y)
    _require_workable_scale(ends, results.columns)
    labels = [label if isinstance(label, int | str) else str(label) for label in frame.index.tolist()]
    runs = Runs(
        space=space,
        x=x,
        y=y,
        outputs=names,
        labels=tuple(compress(labels, (~failed).tolist())),
        columns=columns,
        constants=constants,
        failed_x=_encode_failed(space, frame[failed]) if failed.any() else x[:0],
        failed_labels=tuple(labels[row] for row in np.flatnonzero(failed)),
        units=read_units(frame, columns) | read_units(results, names),
        one_quantity=ONE_QUANTITY in results.attrs,
    )
    if runs.ties:
        warn(
            f"Some inputs move together in the runs: {name_ties(runs.ties)}. Their effects cannot be told "
            "apart, and predictions hold only where they keep doing so. Drop one that the others determine, "
            "or add runs that vary them separately."
        )
    if not is_field:  # A field's runs are checked once they have their grid.
        warn_of_wild(runs)
    return runs


def describe_wild(runs: Runs) -> str | None:
    wild = runs.wild
    if not (rows := np.flatnonzero(wild.any(axis=1))).size:
        return None
    outputs = np.flatnonzero(wild.any(axis=0))
    where = f"output {listing([runs.outputs[at] for at in outputs], 3)}"
    if runs.grid:
        where = "the field"
    elif wild.sum() == 1:
        where += f", which is {runs.y[wild][0]:.4g}"
    named, verb = name_runs([runs.labels[row] for row in rows]), "disagree" if len(rows) > 1 else "disagrees"
    return f"Training {named} {verb} wildly with the other runs in {where}."


def warn_of_wild(runs: Runs) -> None:
    if found := describe_wild(runs):
        warn(
            f"{found} The fit takes the values as given. Look for a wrong unit, sign or row, and correct it "
            "or leave the run out. If it is a real peak or jump, add runs near it."
        )


def _require_room(runs: int, outputs: int) -> None:
    if outputs > MOST_OUTPUTS or runs * outputs > MOST_VALUES:
        raise InputError(
            f"{outputs:,} output(s) from {runs:,} runs are over the limit of {MOST_OUTPUTS:,} outputs and "
            f"{MOST_VALUES:,} values in all. Fit the outputs in parts, or use a coarser grid or fewer runs."
        )


def has_failed(
    y: np.ndarray, limits: Sequence[Limit] = (), keepable: np.ndarray | bool = False
) -> np.ndarray:
    """Which runs have an output that is missing, infinite or a failure code: all, if they are `keepable`."""
    return _failed(np.isfinite(y) & ~find_coded(y, limits=limits), keepable)


def _failed(usable: np.ndarray, keepable: np.ndarray | bool) -> np.ndarray:
    return ~(usable.all(axis=1) | (usable.any(axis=1) & keepable))


def has_inputs(frame: pd.DataFrame, space: Space | None = None) -> np.ndarray:
    """Which runs have a usable value of every input. One that went wrong may have lost those too."""
    if space is not None:
        return np.isfinite(_encode_failed(space, frame)).all(axis=1)
    return ~(frame.isna() | frame.isin([np.inf, -np.inf])).to_numpy(dtype=bool).any(axis=1)


def read_outcomes(
    inputs: pd.DataFrame,
    outputs: pd.DataFrame,
    known: np.ndarray | None = None,
    limits: Sequence[Limit] = (),
    keepable: Callable[[], np.ndarray] | None = None,
) -> tuple[np.ndarray, np.ndarray]:
    """The outputs as numbers, and which runs failed. Failed runs are named in one warning.

    `known` holds the outputs of good runs, which help to tell a failure code among a few test runs.
    `keepable` says which runs stay if they lack only some outputs. Those outputs are then NaN.
    """
    if len(inputs) != len(outputs):
        raise InputError(
            f"The inputs have {len(inputs)} rows and the outputs {len(outputs)}. "
            "Give one row per run in both."
        )
    if inputs.empty or outputs.empty:
        raise InputError("There are no runs, no inputs or no outputs. Give at least one of each.")
    if not inputs.attrs.get(UNLABELLED):
        require_paired(inputs.index, outputs)
    y = as_matrix(outputs)
    missing, coded = ~np.isfinite(y), coded_values(y, outputs.attrs, known, limits)
    usable = ~(missing | coded)
    failed = _failed(usable, keepable is not None and not usable.all() and keepable())
    gaps = ~usable[~failed]
    codes = " or ".join(dict.fromkeys(f"{code:.7g}" for code in np.unique(y[coded])))
    faults = ["missing or infinite outputs"] if missing.any() else []
    fault = " or ".join([*faults, f"the failure code {codes}"] if codes else faults)
    if failed.all() and codes:
        raise InputError(f"Every run has {fault}. Give runs that succeeded.")
    if failed.all():
        worst = usable.sum(axis=0) == usable.sum(axis=0).min()
        raise InputError(
            f"Every run has a missing or infinite output, most often in {listing(outputs.columns[worst])}. "
            "Leave that output out."
        )
    sentences = []
    if failed.any():
        only = missing[failed & usable.any(axis=1)].any(axis=0)
        where = f" (some only in {listing(outputs.columns[only])})" if only.any() else ""
        sentences.append(
            f"{failed.sum()} of {len(failed)} runs have {fault}{where} and are left out as failed: "
            f"{name_runs(inputs.index[failed], 30)}."
        )
    if gaps.any():
        sentences.append(
            f"{gaps.any(axis=1).sum()} of {len(failed)} runs have {fault} in only some outputs, and are kept "
            f"for the others: {name_runs(inputs.index[~failed][gaps.any(axis=1)])}. "
            f"{describe_gaps(outputs.columns, gaps)}."
        )
        y = np.where(usable, y, np.nan)
    if codes and DECLARED not in outputs.attrs:
        sentences.append(f"If such a value is a real result, set Y.attrs[{DECLARED!r}] = [] in Python.")
    if sentences:
        warn(" ".join(sentences))
    is_settled = known is not None or DECLARED in outputs.attrs or AMBIGUOUS in limit_values(limits)
    if not is_settled and has_doubtful_floor(y[~failed]):
        warn(
            f"Output {outputs.columns[0]!r} is {AMBIGUOUS} in {(y == AMBIGUOUS).sum()} of {len(y)} runs, "
            f"which is taken for a floor. If so, fit a Tobit with lower={AMBIGUOUS}. If those runs failed, "
            "make them NaN."
        )
    return y, failed


def describe_gaps(outputs: Sequence[str] | pd.Index, gaps: np.ndarray, most: int = 10) -> str:
    """Which outputs lack how many runs, the worst first. `gaps` is runs by outputs."""
    counts = gaps.sum(axis=0)
    lacking = np.argsort(-counts, kind="stable")[: np.count_nonzero(counts)]
    shown = ", ".join(f"{outputs[at]!r} lacks {counts[at]:,}" for at in lacking[:most])
    rest = (
        f", and {len(lacking) - most:,} more lack up to {counts[lacking[most]]:,}"
        if lacking[most:].size
        else ""
    )
    return f"Output {shown}{rest} of {len(gaps):,} runs"


def _warn_beyond_bounds(space: Space, x: np.ndarray, labels: pd.Index) -> None:
    beyond = (np.abs(x - 0.5) > 0.5 + BEYOND_BOUNDS) & (space.level_counts == 0)
    if beyond.any():
        warn(
            f"Input {listing(np.array(list(space))[beyond.any(axis=0)])} lies outside its declared bounds in "
            f"{name_runs(labels[beyond.any(axis=1)])}. Check the units, or widen the bounds."
        )


def _require_workable_scale(ends: np.ndarray, names: pd.Index) -> None:
    """Vanishing outputs count as constant beside others, and are refused if nothing else varies."""
    ranges, vanishing, constant = ends[1] - ends[0], is_vanishing(ends), is_constant(ends)
    extreme = vanishing if (vanishing | constant).all() else (ranges > OUTPUT_RANGES[1]) & ~constant
    if extreme.any():
        raise InputError(
            f"Output {listing(names[extreme])} varies over a range of {ranges[extreme][0]:.3g}, too extreme "
            "to compute variances with. Change its units or take its logarithm."
        )
    if vanishing.any():
        warn(
            f"Output {listing(names[vanishing])} varies by less than {OUTPUT_RANGES[0]:.0e}, and counts as "
            "constant on this scale. If it matters, change its units or take its logarithm."
        )


def _varying_inputs(space: Space, frame: pd.DataFrame) -> tuple[Space, dict[str, Level]]:
    varying: dict[str, Input] = {}
    constants: dict[str, Level] = {}
    frame = select_columns(frame, list(space))
    values = space.continuous_values(frame)
    fixed = dict(compress(zip(space.continuous, values[0].tolist(), strict=True), is_constant(values)))
    for name, kind in space.items():
        if isinstance(kind, Continuous):
            if name in fixed:
                constants[name] = fixed[name]
            else:
                varying[name] = kind
        elif _is_constant_number(frame[name], kind):
            constants[name] = float(frame[name].iloc[0])
        elif len(seen := [kind.levels[code] for code in np.unique(kind.encode(frame[name]))]) > 1:
            varying[name] = Categorical(seen)
        else:
            constants[name] = seen[0]
    if not varying:
        raise InputError(f"No input varies over the {len(frame)} usable run(s). Add runs at other inputs.")
    if constants:
        warn(f"Input {listing(constants)} is the same in every run and is ignored.")
    return Space(varying), constants


def _is_constant_number(column: pd.Series, kind: Categorical) -> bool:
    """Whether a column of floats is its one level throughout, but for rounding error."""
    if len(kind.levels) > 1 or column.dtype.kind != "f" or isinstance(kind.levels[0], str):
        return False
    values = as_numbers(column)
    return bool(is_constant(values) and is_constant(np.array([values[0], kind.levels[0]], dtype=float)))


def _encode_failed(space: Space, frame: pd.DataFrame) -> np.ndarray:
    """Failed runs may hold anything, so a cell that cannot be encoded becomes NaN."""
    frame = select_columns(frame, list(space))
    encoded = np.empty(frame.shape)
    for position, (name, kind) in enumerate(space.items()):
        if isinstance(kind, Categorical):
            codes = np.array([-1 if pd.isna(value) else kind.code(value) for value in frame[name]])
            encoded[:, position] = np.where(codes < 0, np.nan, codes)
        else:
            values = pd.to_numeric(frame[name], errors="coerce").to_numpy(dtype=float, na_value=np.nan)
            with np.errstate(invalid="ignore", divide="ignore"):
                encoded[:, position] = kind.to_unit(values)
    return encoded
