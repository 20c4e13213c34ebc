"""Text cut into rows, and the separator between their cells."""

import csv
import re
from collections import Counter
from collections.abc import Iterable, Iterator
from dataclasses import dataclass, replace
from functools import cache
from itertools import islice

from lightemu.errors import InputError

SEPARATORS = "\t;|, "  # Ties go to the first: commas and spaces also turn up inside cells.
SAMPLE_ROWS = 200
SAMPLE_LETTERS, FEWEST_SAMPLE_ROWS = 65_536, 10  # for a wide table
_MARKDOWN = re.compile(r"```.*|[ \t|:]*---[ \t|:-]*")
_COMMENTED = re.compile(r"^\s*#|\s#\s")
_SPACED_COMMENT = re.compile(r"\s*#+(\s|$)")


@dataclass(frozen=True, eq=False)
class Rows:
    """Rows of any widths, none of them blank."""

    texts: list[str]
    lines: list[int]  # where each starts in the file
    separator: str  # A space stands for any run of whitespace.

    def __len__(self) -> int:
        return len(self.texts)

    def __getitem__(self, rows: slice) -> "Rows":
        return replace(self, texts=self.texts[rows], lines=self.lines[rows])

    def __iter__(self) -> Iterator[list[str]]:
        return (split_cells(text, self.separator) for text in self.texts)

    def cells(self, row: int) -> list[str]:
        return split_cells(self.texts[row], self.separator)

    def take(self, rows: list[int]) -> "Rows":
        return Rows([self.texts[row] for row in rows], [self.lines[row] for row in rows], self.separator)

    def sample(self) -> "Rows":
        return self[: len(_sample(self.texts))]


def split_cells(text: str, separator: str) -> list[str]:
    """The cells of one row, without quotes or the spaces around them."""
    if '"' in text:
        text = text.replace("\t", " ").strip() if separator == " " else text
        cells = next(csv.reader([text], delimiter=separator, skipinitialspace=True))
    else:
        cells = text.split(separator) if separator != " " else re.findall(r"[^ \t]+", text)
    return list(map(str.strip, cells))


@cache
def _cell_start(separator: str) -> str:
    return r"(?<![^ \t])" if separator == " " else f"(?<![^{separator}]) *"


def masked(text: str, separator: str) -> str:
    """The row with its quoted cells blanked out, so that what they hold is not taken for layout."""
    if '"' not in text:
        return text
    return re.sub(_cell_start(separator) + '"(?:[^"]++|"")*+"', lambda cell: "_" * len(cell[0]), text)


def count_cells(unquoted: str, separator: str) -> int:
    return len(unquoted.encode().split()) if separator == " " else unquoted.count(separator) + 1


def possible_widths(text: str, separator: str) -> set[int]:
    """How many cells a row has, if a comment starts at one of its # signs or at none."""
    text = masked(text, separator)
    if "#" not in text:
        return {count_cells(text, separator)}
    ends = [found.start() for found in islice(re.finditer(r"(?<=.)#", text), SAMPLE_ROWS)]
    return {count_cells(text[:end], separator) for end in [*ends, len(text)]}


def split_text(text: str, separator: str | None = None) -> tuple[Rows, int]:
    """The rows of text whose lines end in \\n, and the number of cells that most of them have."""
    lines = text.split("\n")
    if any("---" in line or "```" in line for line in _sample(lines)):
        lines = ["" if _MARKDOWN.fullmatch(line) else line for line in lines]
    separator, width = _find_separator(lines, separator or SEPARATORS)
    if '"' in text:
        numbered = enumerate(lines, start=1)
        for start, line in numbered:
            if line.count('"') % 2:
                parts = _closed(line, start, numbered, separator)
                lines[start - 1 : start - 1 + len(parts)] = ["\n".join(parts), *[""] * (len(parts) - 1)]
    padding = separator + ' \t"\u00a0\f'
    starts = [start for start, line in enumerate(lines, start=1) if line.strip(padding)]
    texts = [lines[start - 1] for start in starts]
    return Rows(list(map(str.strip, texts)) if separator == " " else texts, starts, separator), width


def _closed(row: str, start: int, following: Iterator[tuple[int, str]], separator: str) -> list[str]:
    """The lines of one row, since a quoted cell may go on over several."""
    parts = [row]
    while opening := re.search(_cell_start(separator) + '"', unquoted := masked(row, separator)):
        if _COMMENTED.search(unquoted[: opening.end()]):
            break
        for _, line in following:
            parts.append(line)
            if line.count('"') % 2:
                break
        else:
            raise InputError(f"line {start} opens a quote that is never closed.")
        row = "\n".join(parts)
    return parts


def _sample(lines: Iterable[str]) -> list[str]:
    sample, letters = [], 0
    for line in islice(lines, SAMPLE_ROWS):
        sample.append(line)
        letters += len(line)
        if letters > SAMPLE_LETTERS and len(sample) >= FEWEST_SAMPLE_ROWS:
            break
    return sample


def _find_separator(lines: list[str], candidates: str) -> tuple[str, int]:
    """The one that cuts the most rows into the same number of cells, and that number."""
    sample = _sample(line for line in lines if line.lstrip()[:1] not in ("", "#"))
    if len(sample) < 2:  # Every run may start with a #, as colours do.
        sample = _sample(line for line in lines if line.strip() and not _SPACED_COMMENT.match(line))
    comments = [line.lstrip("# \t") for line in _sample(lines) if line.lstrip().startswith("#")]
    # A single column has no separator.
    best, separator, width, letters = (0, False), "," if "," in candidates else candidates, 1, "".join(sample)
    for candidate in filter(letters.__contains__, candidates):
        headed = {count_cells(comment, candidate) for comment in comments}
        for cells, rows in _votes(sample, candidate).items():
            if (score := (rows, cells in headed)) > best:
                best, separator, width = score, candidate, cells
    return separator, width


def _votes(sample: list[str], separator: str) -> Counter[int]:
    """How many rows can have each number of cells, if the separator cuts more than a lone title."""
    widths = [possible_widths(line, separator) for line in sample]
    if separator == " ":  # In "1, 2" it only pads another separator.
        padded = [re.match(r"\s*\S*[;|,](\s|$)", line) for line in sample]
        widths = [{1} if pads else found for pads, found in zip(padded, widths, strict=True)]
    if max(widths[-1]) == 1 and sum(min(found) > 1 for found in widths) < 2:
        return Counter()
    only_in_comments = all(1 in found for found in widths)
    return Counter(width for found in widths for width in found if width > 1 and not only_in_comments)
