"""Which # signs start a comment, and which belong to a cell."""

import re
from dataclasses import replace

from lightemu.errors import listing, warn
from lightemu.inputs.tables.numbers import is_value
from lightemu.inputs.tables.rows import Rows, count_cells, masked, possible_widths, split_cells

# As spreadsheets write the result of a failed formula, in several languages.
_FORMULA_ERROR = re.compile(r"#(N/A\b|N/D\b|NV\b|NAME\?|[A-Z/0]+!)", re.IGNORECASE)
_COLOUR = re.compile(r"#([0-9a-f]{3,4}|[0-9a-f]{6}|[0-9a-f]{8})", re.IGNORECASE)
_PART_OF_A_LABEL = re.compile(r"#\s*\d*\s*")  # "run #", "batch #3"


def split_comments(rows: Rows, width: int) -> tuple[Rows, Rows]:
    """The rows without their comments, and the lines that are comments throughout."""
    marked = [row for row, text in enumerate(rows.texts) if "#" in text]
    if not marked:
        return rows, rows[:0]
    indent = " " if rows.separator == "\t" else " \t"
    leading = [row for row in marked if rows.texts[row].lstrip(indent).startswith("#")]
    comments = set(leading) - _runs_among(rows, leading, width)
    texts = rows.texts.copy()
    for row in set(marked) - comments:
        texts[row] = without_comment(texts[row], rows.separator, width)
    kept = [row for row in range(len(rows)) if row not in comments]
    return replace(rows, texts=texts).take(kept), rows.take(sorted(comments))


def _runs_among(rows: Rows, leading: list[int], width: int) -> set[int]:
    """The rows whose leading # is part of their first cell, as the other runs' first cells show."""
    tight = [
        row
        for row in leading
        if re.match(r"\s*#[^\s#]", text := rows.texts[row]) and width in possible_widths(text, rows.separator)
    ]
    if not tight:
        return set()
    plain = rows.take(sorted(set(range(len(rows))) - set(leading))).sample()
    firsts = {cells[0] for cells in plain if any(map(is_value, cells))}
    numbered = any(map(is_value, firsts))
    runs, doubtful = set(), []
    for row in tight:
        first, *others = rows.cells(row)
        below_header = bool(plain) and rows.lines[row] > plain.lines[0]
        like_a_run = any(map(is_value, others))
        if _FORMULA_ERROR.match(first) or (below_header and not firsts):
            runs.add(row)
        elif numbered or first[1:] in firsts or not (below_header or like_a_run):
            continue
        elif _COLOUR.fullmatch(first):
            runs.add(row)
        elif like_a_run:
            doubtful.append(rows.lines[row])
    if doubtful:
        warn(
            f"Line {listing(doubtful)} starts with # and is left out as a comment. If it is a run, put its "
            "first cell in quotes. A space after the # marks it as a comment beyond doubt."
        )
    return runs


def without_comment(text: str, separator: str, width: int) -> str:
    """A comment may follow the last cell of a row. Before that, a # is part of a cell."""
    unquoted = masked(text, separator)
    for found in re.finditer(r"(?<=[^.])#", unquoted):  # 1.#INF is a cell
        before, after = unquoted[: found.start()], unquoted[found.start() :]
        count, spaced = count_cells(before, separator), before[-1].isspace()
        if count < width or _FORMULA_ERROR.match(after):
            continue
        last = split_cells(text[: found.start()], separator)[-1]
        if count > width or (spaced and (separator == " " or is_value(last))):
            is_comment = True
        elif _PART_OF_A_LABEL.fullmatch(after) or after.startswith("# of "):
            is_comment = False
        else:
            is_comment = is_value(last) or (after[1].isspace() and (spaced or not last))
        if is_comment:
            return text[: found.start()].rstrip(" " if separator == "\t" else " \t")
    return text
