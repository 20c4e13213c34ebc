"""Numbers and paragraphs as results print them."""

import textwrap

import numpy as np

LINE_WIDTH = 100


def format_number(value: float) -> str:
    if np.isnan(value):
        return "-"
    return f"{value:.0f}" if 100 <= abs(value) < 1e6 else f"{value:#.3g}".rstrip(".")


def wrap(text: str) -> str:
    return textwrap.fill(text, LINE_WIDTH, subsequent_indent="  ", break_on_hyphens=False)
