"""`le.fit` on test functions that Rumsey, Francom, Gibson and Morris scored 29 emulators on.

`suite/` lies beside the folder of data sets, with runs from their `duqling` package and reference scores.
"""

import time

import numpy as np
import pandas as pd
from harness import data_folder, run, show

import lightemu as le

PROBABILITIES = np.arange(0.0125, 1, 0.025)


def _one_design(runs: np.lib.npyio.NpzFile, name: str, design: str, sd: float) -> dict[str, float]:
    (x, y), (new, truth) = (
        ((runs[f"{name}.{part}.x"] + 0.5) / 2**16, runs[f"{name}.{part}.y"]) for part in (design, "test")
    )
    start = time.process_time()
    fit = le.fit(x, y)
    seconds = time.process_time() - start
    prediction = fit.predict(new, noise=design != "noisy")
    losses = [
        ((truth < quantile) - probability) * (quantile - truth)
        for probability in PROBABILITIES
        for quantile in prediction.quantile(probability).to_numpy().T
    ]
    lower, upper = (end.to_numpy()[:, 0] for end in prediction.interval())
    return {
        "log CRPS": np.log(np.clip(2 * np.mean(losses) / sd, 1e-3, 1)),
        "coverage": np.mean(np.abs(np.clip(truth, lower, upper) - truth) <= 1e-9 * sd),
        "seconds": seconds,
    }


def _setting(setting: str, designs: list[str]) -> None:
    folder = data_folder().parent / "suite"
    runs, reference = np.load(folder / "runs.npz"), pd.read_csv(folder / "reference.csv", index_col=0)
    table = pd.DataFrame(
        {
            name: pd.DataFrame([_one_design(runs, name, design, sd) for design in designs]).mean()
            for name, sd in reference["sd"].items()
        }
    ).T
    table["ratio"] = np.exp(table.pop("log CRPS")) / reference[setting]
    summary = table.agg(["min", "median", "max"])
    summary.loc["geometric mean"] = np.exp(np.log(table).mean())
    show(setting, pd.concat([table.sort_values("ratio"), summary]).reset_index(names="").to_dict("records"))


def exact() -> None:
    _setting("exact", ["exact"])


def noisy() -> None:
    _setting("noisy", ["noisy"])


def few() -> None:
    _setting("few", ["few1", "few2", "few3"])


if __name__ == "__main__":
    run(exact, noisy, few)
