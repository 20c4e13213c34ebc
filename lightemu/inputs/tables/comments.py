"""Which # signs start a comment, and which belong to a cell."""

import re
from collections.abc import Callable
from dataclasses import replace

from lightemu.errors import listing, warn
from lightemu.inputs.tables.numbers import is_value
from lightemu.inputs.tables.rows import Rows, count_cells, masked, possible_widths, split_cells

# As spreadsheets write the result of a failed formula, in several languages.
_FORMULA_ERROR = re.compile(r"#(N/A\b|N/D\b|NV\b|NAME\?|[A-Z/0]+!)", re.IGNORECASE)
_LABEL = re.compile(r"#(\s*\d*\s*| of .*|([0-9a-f]{2}){3,4}|[0-9a-f]{3,4})", re.IGNORECASE)  # #3, #ff0000


def split_comments(rows: Rows, width: int) -> tuple[Rows, Rows]:
    """The rows without their comments, and the lines that are comments throughout."""
    marked = [row for row, text in enumerate(rows.texts) if "#" in text]
    if not marked:
        return rows, rows[:0]
    indent = " " if rows.separator == "\t" else " \t"
    leading = [row for row in marked if rows.texts[row].lstrip(indent).startswith("#")]
    comments = set(leading) - _runs_among(rows, leading, width)
    texts = rows.texts.copy()
    cut = sorted(set(marked) - comments)
    # After a word, a # may be part of it. It starts a comment if other rows end in that word alone.
    endings = {text.rpartition(rows.separator)[2].strip(' "') for text in texts if cut and "#" not in text}
    for row in cut:
        texts[row] = without_comment(texts[row], rows.separator, width, endings.__contains__)
    # A name has no such witness, so the header has a comment only in a file that has others.
    if cut and (comments or texts != rows.texts) and not any(map(is_value, rows.cells(cut[0]))):
        texts[cut[0]] = without_comment(texts[cut[0]], rows.separator, width)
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
        elif _LABEL.fullmatch(first):
            runs.add(row)
        elif like_a_run:
            doubtful.append(rows.lines[row])
    if doubtful:
        warn(
            f"Line {listing(doubtful)} starts with # and is left out as a comment. If it is a run, put its "
            "first cell in quotes. A space after the # marks it as a comment beyond doubt."
        )
    return runs


def without_comment(text: str, separator: str, width: int, is_whole: Callable[[str], bool] = bool) -> str:
    """A comment may follow the last cell of a row. Before that, a # is part of a cell."""
    unquoted = masked(text, separator)
    for found in re.finditer(r"(?<=[^.])#", unquoted):  # 1.#INF is a cell
        before, after = unquoted[: found.start()], unquoted[found.start() :]
        count, spaced = count_cells(before, separator), before[-1].isspace()
        if count < width or _FORMULA_ERROR.match(after):
            continue
        *cells, last = split_cells(text[: found.start()], separator)
        if count > width or (spaced and (separator == " " or is_value(last))):
            is_comment = True
        elif _LABEL.fullmatch(after):
            is_comment = False
        elif last:
            is_comment = is_value(last) or (spaced and is_whole(last))
        else:
            is_comment = after[1].isspace() and any(map(is_value, cells))
        if is_comment:
            return text[: found.start()].rstrip(" " if separator == "\t" else " \t")
    return text
