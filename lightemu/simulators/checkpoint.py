"""A file of finished runs: a line of JSON that identifies the design, then a line for each run."""

import hashlib
import json
import os
from dataclasses import asdict

import pandas as pd

from lightemu.errors import InputError
from lightemu.simulators.outcomes import Outcome
from lightemu.storage.destinations import writable_path

FORMAT = "lightemu checkpoint 1"


class Checkpoint:
    def __init__(self, path: str | os.PathLike[str], design: pd.DataFrame) -> None:
        self.path = writable_path(path, "runs.jsonl")
        # Ten digits are enough to tell designs apart, and survive a trip through a CSV file.
        columns = design[sorted(design.columns)]
        text = columns.to_csv(index=False, float_format="%.10g", lineterminator="\n")
        self.header = {"format": FORMAT, "design": hashlib.sha256(text.encode()).hexdigest()}

    def resume(self) -> list[Outcome]:
        """The runs so far. The file is then ready to be added to."""
        content = self.path.read_bytes() if self.path.exists() else b""
        if not content:
            self._append(self.header)
            return []
        whole = content[: content.rfind(b"\n") + 1]  # An interruption may have cut the last line short.
        try:
            header, *lines = map(json.loads, whole.splitlines())
            outcomes = [Outcome(**line) for line in lines]
            recognised = header["format"] == FORMAT
        except (ValueError, TypeError, KeyError):
            recognised = False
        if not recognised:
            raise InputError(f"{self.path} is not a checkpoint, or is damaged. Name another file.")
        if header != self.header:
            raise InputError(
                f"{self.path} holds the runs of a different design. Pass the same X, with its rows in the "
                "same order, or name another file."
            )
        os.truncate(self.path, len(whole))
        return outcomes

    def add(self, outcome: Outcome) -> None:
        self._append(asdict(outcome))

    def _append(self, record: object) -> None:
        with self.path.open("ab") as file:
            file.write(json.dumps(record).encode() + b"\n")
            file.flush()
            os.fsync(file.fileno())
