"""What `validate` and `cross_validate` return."""

from dataclasses import dataclass

import pandas as pd

from lightemu.analysis.validation.advice import with_trial
from lightemu.analysis.validation.joint import JointTest
from lightemu.analysis.validation.scores import Scores
from lightemu.analysis.validation.trial import Gain, Outcome, Trial
from lightemu.analysis.validation.verdict import Verdict
from lightemu.display import Figures, Heading, Part, Shown, format_number
from lightemu.errors import listing
from lightemu.inputs.preparation import describe_gaps

MOST_SHOWN_OUTPUTS = 12
MEASURES_KEY = "error is rmse over the output's sd in training. The targets are rmspe 1 and coverage 0.95."
CENSORING_KEY = (
    "Censored values inflate coverage, so it is also given for those that were censored, those that were "
    "not, and those expected not to be; only the last has a target, of 0.95 or more. censored is their "
    "share, chance the share predicted, and brier the mean squared error of each value's chance."
)
FIELD_KEY = (
    "Zeros inflate plain coverage. coverage_expected, whose target is 0.95, is over the cells "
    "that are more likely than not to hold a value. Cells of one run err together: see per_run."
)


@dataclass(frozen=True, eq=False, repr=False)
class Validation(Shown):
    """How well an emulator predicts runs that it was not fitted to. Intervals are central 95% ones."""

    title: str
    scores: Scores
    judgement: Verdict
    joint: JointTest | None = None
    joint_reason: str | None = None  # why `joint` is None
    run_notes: tuple[str, ...] = ()
    failed_runs: tuple[object, ...] = ()
    extrapolated_runs: tuple[object, ...] = ()
    training_runs: tuple[object, ...] = ()  # test runs at the inputs of a training run
    unpredictable_runs: tuple[object, ...] = ()  # runs that cross-validation could not leave out
    of_field: bool = False  # whether its rows are the cells of the runs
    trial: Trial | None = None  # of changes to the fit

    @property
    def per_output(self) -> pd.DataFrame:
        return self.scores.per_output.copy()

    @property
    def overall(self) -> pd.Series:
        overall = self.scores.overall.copy()
        if self.of_field:
            overall["coverage_expected_se"] = self.scores.coverage_error
        return overall

    @property
    def per_run(self) -> pd.DataFrame:
        """Each run's measures over its outputs, or its cells."""
        return self.scores.per_run.copy()

    @property
    def verdict(self) -> str:
        return self.judgement.text

    @property
    def advice(self) -> tuple[str, ...]:
        """What to do next. If the verdict finds a fault, the first reading refits, to try changes."""
        return self.judgement.checks + with_trial(self.judgement.advice, self._tried)

    @property
    def gains(self) -> tuple[Gain, ...]:
        """The changes in `advice`. Each has `change.emulator` and `change.space` to fit with."""
        return self._tried.gains

    @property
    def _tried(self) -> Outcome:
        has_fault = self.accuracy in ("moderate", "low", "poor") or (
            self.accuracy == "high" and "narrow" in self.calibration
        )
        return self.trial.outcome if self.trial and has_fault and not self.of_field else Outcome(0, ())

    @property
    def accuracy(self) -> str:
        """One of exact, high, moderate, low, poor and untested."""
        return self.judgement.accuracy

    @property
    def calibration(self) -> str:
        """One of good, slightly narrow, too narrow, too wide, uneven, outliers, unclear and untested."""
        return self.judgement.calibration

    @property
    def grades(self) -> pd.DataFrame:
        """Each output's own `accuracy` and `calibration`."""
        return self.judgement.of_outputs(self.scores.per_output.index)

    @property
    def observed(self) -> pd.DataFrame:
        return self.scores.frame(self.scores.observed)

    @property
    def mean(self) -> pd.DataFrame:
        return self.scores.frame(self.scores.mean)

    @property
    def sd(self) -> pd.DataFrame:
        return self.scores.frame(self.scores.sd)

    @property
    def lower(self) -> pd.DataFrame:
        return self.scores.frame(self.scores.lower)

    @property
    def upper(self) -> pd.DataFrame:
        return self.scores.frame(self.scores.upper)

    @property
    def qq(self) -> pd.DataFrame:
        """Each output's sorted residuals, indexed by the quantiles of Student's t with `qq_df`."""
        return self.scores.qq()[0]

    @property
    def qq_df(self) -> float:
        return self.scores.qq()[1]

    @property
    def reliability(self) -> pd.DataFrame:
        """For bands of the chance of censoring: its mean, the share observed, and the count of values."""
        return self.scores.reliability.copy()

    @property
    def notes(self) -> tuple[str, ...]:
        scores, notes = self.scores, list(self.run_notes)
        varying = scores.training.varying
        if not scores.present.all():
            gaps = describe_gaps(scores.training.outputs, ~scores.present, 5)
            notes.append(f"Each output is scored on the runs that have it. {gaps}.")
        if not scores.of_map and (constant := scores.names(~varying)):
            notes.append(f"Constant in training, so left out of the overall figures: {listing(constant, 5)}.")
        if exact := scores.names(varying & scores.exact):
            notes.append(f"Predicted exactly, so their intervals are not judged: {listing(exact, 5)}.")
        if scores.of_map and not self.of_field:
            notes.append(
                "The outputs are cells of one quantity, so the overall error pools them in its unit."
            )
        if quiet := scores.quiet.sum():
            notes.append(f"The intervals of {quiet:,} cell(s) that hardly vary are not judged.")
        if scores.discrete:
            notes.append(
                "A count at the end of its interval is covered at random, in proportion to its chance that "
                "lies inside, so that the target for coverage stays 0.95."
            )
        if zeros := int((scores.observed[:, varying] == 0).sum()):
            notes.append(f"The relative measures skip {zeros:,} value(s) that are zero.")
        return tuple(notes)

    @property
    def least_accurate(self) -> pd.Index:
        """As many outputs as a table shows. Of a map's cells, those with the largest errors in its unit."""
        measure = self.scores.per_output["rmse" if self.scores.of_map else "error"]
        return measure.sort_values(ascending=False).index[:MOST_SHOWN_OUTPUTS]

    def _table(self) -> pd.DataFrame:
        table = self.scores.per_output
        if len(table) > MOST_SHOWN_OUTPUTS:
            table = table.loc[self.least_accurate]
        if len(table) == 1:
            return table.map(format_number).rename_axis(None)
        table = table.map(format_number).join(self.judgement.of_outputs(table.index))
        overall = [*self.scores.overall.map(format_number), self.accuracy, self.calibration]
        return pd.concat([table, pd.DataFrame([overall], ["overall"], table.columns)])

    def _remarks(self) -> list[str]:
        count = len(self.scores.per_output)
        cut = f"Shown: the {MOST_SHOWN_OUTPUTS} least accurate of {count:,} outputs; per_output has them all."
        return [
            *([cut] if count > MOST_SHOWN_OUTPUTS else []),
            MEASURES_KEY,
            *([] if self.scores.chance is None else [CENSORING_KEY]),
            str(self.joint) if self.joint else f"No joint test: {self.joint_reason}.",
            *self.notes,
        ]

    def _parts(self) -> list[Part]:
        if self.of_field:
            figures, remarks = self.overall.to_frame(), [FIELD_KEY, *self.run_notes]
        else:
            figures, remarks = self._table(), self._remarks()
        steps = ["What to try next:", *(f"- {step}" for step in self.advice)] if self.advice else []
        verdict = Heading(f"Verdict: {self.verdict}")
        return [Heading(self.title), Figures(figures), "", *remarks, "", verdict, *steps]
