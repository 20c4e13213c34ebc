"""Tables as scientific programs write them."""

import bz2
import gzip
import io
import lzma
import subprocess
import sys
import warnings
import zipfile
from functools import cache

import numpy as np
import pandas as pd
import pytest
from hypothesis import given, settings
from hypothesis import strategies as st
from pandas.testing import assert_frame_equal

import lightemu as le
from lightemu.inputs.tables import files, write_table

pytestmark = pytest.mark.filterwarnings("error::lightemu.DataWarning")

RUNS = pd.DataFrame({"a": [0.5, 1.5, 2.5, 9.5], "b": [7, 3, 4, 2], "y": [10.25, 20, 35, 41]}, range(1, 5))
HEADER, *BODY = RUNS.to_csv(index=False).splitlines()
R_BODY = [f'"{row}",{line}' for row, line in enumerate(BODY, start=3)]
FORMS = {
    "commented-out runs": [HEADER, "# 1,2,3", BODY[0], "#4,5,6", "  # 7,8,9", *BODY[1:], "#1,1,1"],
    "notes": ['# the "first try; of 2 | 3', "#=====", HEADER, *BODY, "# end"],
    "many notes": [*["# key: value"] * 300, HEADER, *BODY],
    "trailing": [HEADER + " # the names", BODY[0] + ' # a, "b', BODY[1] + "#slow", BODY[2] + ",# x", BODY[3]],
    "trailing on every run": [HEADER, *(line + " #ok, 2" for line in BODY)],
    "trailing under a # header": ["# " + HEADER, *(line + " # ok, 2" for line in BODY)],
    "aligned header": ["#     " + HEADER, *BODY],
    "tight header": ["#" + HEADER, *BODY],
    "header among notes": [
        "# Made on Monday",
        "## " + HEADER,
        "# by the driver",
        "# --,--,--",
        "# 1,2,3",
        *BODY,
    ],
    "older header": ["# p,q,r", HEADER, *BODY],
    "R": ['"a","b","y"', *R_BODY],
    "R with named rows": ['"a","b","y"', *(line.replace('"', '"r', 1) for line in R_BODY)],
}
UNITS = {
    "plain": [HEADER, "m/s,-,kg", *BODY],
    "square": [HEADER, "[m/s],[-],[kg]", *BODY],
    "round": [HEADER, "(m/s),(),(kg)", *BODY],
    "one for none": [HEADER, "m/s,1,kg", *BODY],
    "commented": [HEADER, "# m/s,-,kg", *BODY],
    "both commented": ["# " + HEADER, "# m/s,-,kg", *BODY],
    "under a # header": ["# " + HEADER, "m/s,-,kg", *BODY],
    "in the cells": [HEADER, *(line.replace(",", "m/s,", 1) + "kg" for line in BODY)],
}


def zipped(content, *names):
    with zipfile.ZipFile(packed := io.BytesIO(), "w") as archive:
        for name in names or ["runs.csv"]:
            archive.writestr(zipfile.ZipInfo(name), content, zipfile.ZIP_DEFLATED)
    return packed.getvalue()


PACKERS = {
    ".gz": lambda content: gzip.compress(content, mtime=0),
    ".bz2": bz2.compress,
    ".xz": lambda b: lzma.compress(b, preset=0),
    ".zip": zipped,
}


def saved(method):
    getattr(RUNS, method)(stream := io.BytesIO(), index=False)
    return stream.getvalue()


@pytest.fixture(scope="module")
def read(tmp_path_factory):
    folder = tmp_path_factory.mktemp("tables")

    def read_content(content, ending=".txt"):
        path = folder / f"runs{ending}"
        path.write_bytes(content if isinstance(content, bytes) else "\n".join(content).encode())
        return le.read_table(path)

    return read_content


@pytest.mark.parametrize("separator", ", \t;")
@pytest.mark.parametrize("form", [*FORMS, *UNITS])
def test_each_form_gives_the_runs_and_their_units(read, form, separator):
    table = read(
        [
            line.replace(", ", "\0").replace(",", separator).replace("\0", ", ")
            for line in (FORMS | UNITS)[form]
        ]
    )
    assert_frame_equal(table, RUNS, check_exact=True)
    assert table.attrs == ({"units": {"a": "m/s", "y": "kg"}} if form in UNITS else {})


@pytest.mark.parametrize(
    ("lines", "columns"),
    [
        (["x,y", "#N/A,1", "2,#N/A"], {"x": [-1, 2], "y": [1, -1]}),
        (["x y", "#N/A 1", "2 #N/A # lost"], {"x": [-1, 2], "y": [1, -1]}),
        (["#,x", "1,5", "2,6"], {"#": [1, 2], "x": [5, 6]}),
        (["# x", "1 5", "2 6"], {"#": [1, 2], "x": [5, 6]}),
        (["run #,x,part #", "1,5,7", "2,6,8"], {"run #": [1, 2], "x": [5, 6], "part #": [7, 8]}),
        (["# of cars,# of vans", "1,5", "2,6"], {"# of cars": [1, 2], "# of vans": [5, 6]}),
        (["c,x", "#ff0000,1", "#00ff00,2"], {"c": ["#ff0000", "#00ff00"], "x": [1, 2]}),
        (["c x", "red 1", "#00ff00 2", "#red 3"], {"c": ["red", "#00ff00"], "x": [1, 2]}),
        (["x c", "1 #ff0000", "2 #00ff00 # green"], {"x": [1, 2], "c": ["#ff0000", "#00ff00"]}),
        (["x,c", "1,batch # 3", "2,C#", '3,"a # b"'], {"x": [1, 2, 3], "c": ["batch # 3", "C#", "a # b"]}),
        (["x,y", "1,2", "2,1.#INF"], {"x": [1, 2], "y": ["2", "1.#INF"]}),
        (["# x y", "1 failed", "2 3"], {"x": [1, 2], "y": ["failed", "3"]}),
        (["y", "1 # first", "2 # second"], {"y": [1, 2]}),
        (["x,batch # note", "1,5", "2,6"], {"x": [1, 2], "batch # note": [5, 6]}),
        (["x,# cells", "1,5", "2,6"], {"x": [1, 2], "# cells": [5, 6]}),
        (["x,c", "1,pump # A", "2,pump # B"], {"x": [1, 2], "c": ["pump # A", "pump # B"]}),
        (["x,c", "1,low #redo", "2,low"], {"x": [1, 2], "c": ["low", "low"]}),
        (["c,x", "#1,1", "spare,2"], {"c": ["#1", "spare"], "x": [1, 2]}),
        (["# a y", "# m K", "1 2", "3 4"], {"a": [1, 3], "y": [2, 4]}),
        (["c,y", "m,-", "f,2", "m,3"], {"c": ["m", "f", "m"], "y": ["-", "2", "3"]}),
        (["x,c,y", "1,b,(failed)", "2,b,3"], {"x": [1, 2], "c": ["b", "b"], "y": ["(failed)", "3"]}),
        (["y", "failed", "2"], {"y": ["failed", "2"]}),
        (
            ["p,q,r", "2D,1st,1 north", "3D,2nd,2 south"],
            {"p": ["2D", "3D"], "q": ["1st", "2nd"], "r": ["1 north", "2 south"]},
        ),
        (
            ["%eval_id interface x", "1   NO_ID  5 ", "2   NO_ID  6 "],
            {"eval_id": [1, 2], "interface": ["NO_ID"] * 2, "x": [5, 6]},
        ),
    ],
)
def test_cells_that_resemble_comments_or_units_are_kept(read, lines, columns):
    assert read(lines).fillna(-1).to_dict("list") == columns


def test_a_line_that_may_be_a_run_is_not_left_out_unnoticed(read):
    with pytest.warns(le.DataWarning, match="Line 3 starts with #"):
        assert len(read(["site,x", "north,1", "#east,2", "south,3"])) == 2


def test_what_is_written_is_never_read_as_a_comment(read):
    frame = pd.DataFrame({"# c": ["#a", "b"], "x": [1, 2], "d": ["e # f", "g"]}, [1, 2])
    write_table(frame, stream := io.StringIO())
    assert_frame_equal(read([stream.getvalue()]), frame)


@pytest.mark.parametrize(("first", "second"), [("2 kg", "500 g"), ("45%", "0.5")])
def test_mixed_units_are_refused_unless_they_are_levels_or_unused(read, first, second):
    table = read(["m,x,y", *(f"{(first, second)[row % 2]},{row / 7},{row**2}" for row in range(9))])
    with pytest.raises(le.InputError, match=f"mixes units.*'{first}' and '{second}'"):
        le.fit(table[["m", "x"]], table.y)
    with pytest.raises(le.InputError, match=first):
        le.fit(table[["x"]], table.m)
    assert set(le.Space.from_data(table[["m"]], categorical=["m"])["m"].levels) == {first, second}


def test_quantities_follow_the_tables_decimal_mark(read):
    table = read(["p;m;c", "4,5%;2 310 kg;$5", ";1,5 kg;-$6"])
    np.testing.assert_array_equal(table, [[4.5, 2310, 5], [np.nan, 1.5, -6]])
    assert table.attrs["units"] == {"p": "%", "m": "kg", "c": "$"}


@pytest.mark.parametrize(
    ("lines", "message"),
    [
        (["m,y", "g,s", "2 kg,1", "3 kg,2"], "'kg', but in 'g'"),
        (["# written by me", "1 2 3", "4 5 6"], "holds values"),
        (["45%,1", "50%,2"], "holds values"),
        (["# nothing yet"], "only comments"),
    ],
)
def test_doubtful_tables_are_refused(read, lines, message):
    with pytest.raises(le.InputError, match=message):
        read(lines)


@pytest.mark.parametrize(
    "table",
    [
        pd.concat([RUNS, RUNS.describe()]).to_csv(),
        pd.concat([RUNS, RUNS.agg(["sum"]).set_axis(["Total:"])])
        .rename(index="r{}".format)
        .rename(index={"rTotal:": "Total:"})
        .to_csv(),
        RUNS.to_csv(index=False) + "\n3.5,Mean,26.6\n4,Std. Dev.,14\n",
        RUNS.assign(note="").to_csv(index=False) + "0.5,2,10.25,min\n",
        RUNS.to_csv() + "Means,3.5,4,26.6\nCV,1.2,0.5,0.5\nN,4,4,4\n",
    ],
    ids=["describe", "named rows", "among numbers", "in a spare column", "ending in a count"],
)
def test_a_summary_at_the_foot_is_left_out(read, table):
    with pytest.warns(le.DataWarning, match="left out as a summary"):
        assert_frame_equal(read([table])[list(RUNS)], RUNS, check_dtype=False)


def test_runs_may_be_named_like_statistics(read):
    assert len(read(RUNS.assign(pool=["min", "max", "min", "max"]).to_csv().splitlines())) == 4
    with pytest.warns(le.DataWarning, match="kept as runs"):
        assert len(read(RUNS.assign(case=["low", "usual", "high", "max"]).to_csv().splitlines())) == 4


@pytest.mark.parametrize("ending", PACKERS)
def test_compressed_files_are_read_up_to_a_limit(read, ending, monkeypatch):
    packed = PACKERS[ending](saved("to_csv"))
    assert_frame_equal(read(packed, f".csv{ending.upper()}"), RUNS)
    with pytest.raises(le.InputError, match="cannot be unpacked"):
        read(packed[:-12], ending)
    monkeypatch.setattr(files, "MOST_UNPACKED_BYTES", 20)
    with pytest.raises(le.InputError, match="more than the limit"):
        read(packed, ending)


def test_the_ending_inside_says_what_was_compressed(read):
    assert_frame_equal(read(gzip.compress(saved("to_excel")), ".xlsx.gz"), RUNS)
    assert_frame_equal(read(zipped(saved("to_excel"), "a/runs.xlsx", "__MACOSX/._runs.xlsx"), ".zip"), RUNS)
    with pytest.raises(le.InputError, match=r"'a\.csv', 'b\.csv'"):
        read(zipped(b"x\n1", "a.csv", "b.csv"), ".zip")


def test_only_parquet_needs_pyarrow(tmp_path):
    program = """
import sys
sys.modules["pyarrow"] = None
import lightemu as le
from lightemu.inputs.tables import write_table
write_table(le.read_table("-"), sys.stdout)
le.read_table("runs.parquet")
"""
    (tmp_path / "runs.parquet").touch()
    text = "site,x\nNA,0.1\nfar,2.0\n"
    done = subprocess.run(
        [sys.executable, "-c", program], input=text, capture_output=True, text=True, cwd=tmp_path
    )
    assert done.stdout == text and "InputError" in done.stderr and "lightemu[parquet]" in done.stderr


PIECES = [
    *'#",;| \t\n\r.-%[]01',
    "NA",
    "kg",
    "Mean",
    "1e999",
    "9" * 30,
    "\ufeff",
    "\u00a0",
    "\x0c",
    "٣",
    "²",
    "---",
]
SAMPLES = ["\n".join(lines).encode() for lines in (FORMS | UNITS).values() if len(lines) < 20]


@cache
def undated_workbook():
    """The same bytes on every run, so that the examples are the same too."""
    dated, packed = zipfile.ZipFile(io.BytesIO(saved("to_excel"))), io.BytesIO()
    with zipfile.ZipFile(packed, "w") as archive:
        for name in dated.namelist():
            if not name.startswith("docProps"):
                archive.writestr(zipfile.ZipInfo(name), dated.read(name))
    return packed.getvalue()


@st.composite
def files_of_any_bytes(draw):
    ending = draw(
        st.sampled_from([*[".csv"] * 9, *PACKERS, *files.WORKBOOK_SUFFIXES, *files.PARQUET_SUFFIXES])
    )
    if ending in (*files.WORKBOOK_SUFFIXES, *files.PARQUET_SUFFIXES):
        sound = undated_workbook() if ending in files.WORKBOOK_SUFFIXES else saved("to_parquet")
    else:
        sound = draw(st.sampled_from(SAMPLES)).replace(b",", draw(st.sampled_from([b",", b" ", b";", b"\t"])))
    content = bytearray(draw(st.sampled_from([PACKERS.get(ending, bytes)(sound)] * 3 + [b""])))
    pieces = st.lists(st.sampled_from(PIECES), max_size=8).map(lambda parts: "".join(parts).encode())
    for at, piece in draw(
        st.lists(st.tuples(st.integers(0, len(content)), pieces | st.binary()), max_size=4)
    ):
        content[at : at + draw(st.sampled_from([0, len(piece), 9]))] = piece
    return bytes(content), ending


@settings(max_examples=400)
@given(files_of_any_bytes())
def test_any_bytes_give_a_table_or_an_input_error(read, file):
    try:
        with warnings.catch_warnings(action="ignore", category=le.DataWarning):
            table = read(*file)
    except le.InputError as error:
        assert f"runs{file[1]}: " in str(error)
    else:
        assert table.columns.is_unique and table.index.tolist() == list(range(1, len(table) + 1))
