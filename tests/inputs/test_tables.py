import io

import numpy as np
import pandas as pd
import pytest
from hypothesis import given
from hypothesis import strategies as st

from lightemu.errors import InputError
from lightemu.inputs.tables import read_table, write_table

CLEAN = "x,site,y\n0.5,north,1200.25\n1.25,None,-3\n2,NA,0.001\n"
EXPECTED = pd.DataFrame(
    {"x": [0.5, 1.25, 2], "site": ["north", "None", "NA"], "y": [1200.25, -3, 0.001]}, index=[1, 2, 3]
)
EUROPEAN = CLEAN.replace(",", ";").replace(".", ",")
SAME_TABLE = {
    "clean": CLEAN,
    "semicolons": CLEAN.replace(",", ";"),
    "tabs": CLEAN.replace(",", "\t"),
    "pipes": CLEAN.replace(",", " | "),
    "whitespace": CLEAN.replace(",", "  \t "),
    "numpy header": "# " + CLEAN.replace(",", " "),
    "decimal commas": EUROPEAN,
    "decimal commas and tabs": EUROPEAN.replace(";", "\t"),
    "decimal commas and spaces": EUROPEAN.replace(";", " "),
    "thousands points": EUROPEAN.replace("1200", "1.200"),
    "thousands spaces": EUROPEAN.replace("1200", "1\u00a0200"),
    "thousands commas": CLEAN.replace("1200.25", '"1,200.25"'),
    "fortran exponent and typeset minus": CLEAN.replace("0.001", "1.0D-03").replace("-3", "−3"),
    "byte-order mark": "\ufeff" + CLEAN,
    "windows line ends": CLEAN.replace("\n", "\r\n"),
    "old mac line ends": CLEAN.replace("\n", "\r"),
    "title": "Runs of May, second try\n\n" + CLEAN,
    "title of three words": "Runs of May\n" + CLEAN.replace(",", ", "),
    "padded titles": "Runs,,\nMade by,me,\n,,\n" + CLEAN,
    "separator hint": "sep=;\n" + EUROPEAN,
    "blank rows": CLEAN.replace("\n", "\n  \n,,\n"),
    "empty columns": CLEAN.replace(",", ",,").replace("\n", ",\n"),
    "stray spaces": CLEAN.replace(",", " , "),
    "index": ",x,site,y\n0,0.5,north,1200.25\n1,1.25,None,-3\n2,2,NA,0.001",
    "index saved twice": ",Unnamed: 0,x,site,y\n0,a,0.5,north,1200.25\n1,b,1.25,None,-3\n2,c,2,NA,0.001",
    "markdown": "```\n|x|site|y|\n|---|---|---|\n|0.5|north|1200.25|\n|1.25|None|-3|\n|2|NA|0.001|\n```",
}


@pytest.fixture(scope="module")
def read(tmp_path_factory):
    path = tmp_path_factory.mktemp("tables") / "runs.csv"

    def read_text(text, saved_as="utf-8", **options):
        path.write_bytes(text.encode(saved_as))
        return read_table(path, **options)

    return read_text


def written(frame):
    write_table(frame, stream := io.StringIO())
    return stream.getvalue()


@pytest.mark.parametrize("form", SAME_TABLE)
def test_every_form_gives_the_same_table(read, form):
    pd.testing.assert_frame_equal(read(SAME_TABLE[form]), EXPECTED, check_exact=True)


@pytest.mark.parametrize(
    ("text", "message"),
    [
        ("", "empty"),
        ('x,y\n1,7\n2,"1,234"\n', r"line 3, column 'y': '1,234' could mean 1\.234 or 1234"),
        ("x;y\n1;1.234\n", r"line 2, column 'y': '1\.234' could mean"),
        ("x;y\n1;0,5\n2;0.25\n", r"'0\.25' on line 3 and '0,5' on line 2"),
        ("x,y,x\n1,2,3\n", "two columns named 'x'"),
        ("x,y,z\n1,2,3\n4,5\n6,7,8\n", "line 3 has 2 cells"),
        ("x,y\n1,2\n\n3,4,5\n6,7\n", "line 4 has 3 cells"),
        ("x,y\n1,2,3\n4,5,6\n", "line 2"),
        ("x,,y\n1,2,3\n4,5,6\n7,8,9\n", "line 2 holds values"),
        (",x\n0.5,1\n0.7,2\n", "column 1 has no name"),
        ("0.5,a,2\n0.7,b,3\n0.9,a,4\n", "line 1 holds values"),
        ("r1,0.5,NaN\nr2,0.7,3\n", "line 1 holds values"),
        ('x,c\n1,"a\n2,b\n3,c\n', "line 2 opens a quote"),
    ],
)
def test_what_cannot_be_read_safely_is_refused(read, text, message):
    with pytest.raises(InputError, match=rf"runs\.csv: .*{message}"):
        read(text)


def test_other_cells_settle_an_ambiguous_one(read):
    assert read("x;y\n0,5;1,234\n")["y"][1] == 1.234
    assert read("x;y\n0,5;1.234\n")["y"][1] == 1234
    assert read("x;y\n1;1,2340\n2;5,678\n")["y"][2] == 5.678
    assert read('x,y\n0.5,"1,234"\n')["y"][1] == 1234
    assert read("x,y\n1,1.234\n")["y"][1] == 1.234


def test_missing_and_infinite_numbers(read):
    table = read("x,y,z\n1,NaN,\n2,NA,\n3,,\n4,-inf,\n5,2,\n")
    np.testing.assert_array_equal(table["y"], [np.nan, np.nan, np.nan, -np.inf, 2])
    assert table["z"].isna().all()


def test_a_stray_word_leaves_the_column_as_text(read):
    assert read("x;y\n1;0,5\n2;failed\n")["y"].tolist() == ["0.5", "failed"]


def test_labels_that_resemble_numbers_or_rows_stay_as_they_are(read):
    table = read("grid,pair,code\n1_2,a;b,1d2\n2_1,c;d,2d1\n")
    assert table.to_numpy().tolist() == [["1_2", "a;b", "1d2"], ["2_1", "c;d", "2d1"]]


def test_small_tables(read):
    assert read("wind speed\n1\n2\n").to_dict("list") == {"wind speed": [1, 2]}
    assert read("x;y\n").to_dict("list") == {"x": [], "y": []}
    assert read("Title,\nx,2001\n1,2\n").to_dict("list") == {"x": [1], "2001": [2]}
    assert read("0,1\n0.5,2\n").to_dict("list") == {"0": [0.5], "1": [2]}


@pytest.mark.parametrize("saved_as", ["utf-8", "utf-8-sig", "cp1252", "utf-16"])
def test_the_usual_encodings_need_not_be_named(read, saved_as):
    assert list(read("débit €,y\r\n1,2\r\n", saved_as=saved_as)) == ["débit €", "y"]


def test_another_encoding_has_to_be_named(read):
    assert list(read("масса,y\n1,2\n", saved_as="cp1251", encoding="cp1251")) == ["масса", "y"]
    with pytest.raises(InputError, match="not a text table"):
        read(CLEAN, saved_as="utf-16-le")
    with pytest.raises(InputError, match="klingon"):
        read(CLEAN, encoding="klingon")


@given(st.lists(st.floats(), min_size=1))
def test_floats_survive_exactly(read, values):
    np.testing.assert_array_equal(read(written(pd.DataFrame({"x": values, "y": values})))["x"], values)


def test_text_stays_text_in_a_spreadsheet_and_reads_back(read):
    frame = pd.DataFrame(
        {"=1+1": [-1.5, 2], "a, b": ["@cmd", "-x"], "'=c": ["'+d", None], "flag": [True, False]}, index=[1, 2]
    )
    assert written(frame) == "'=1+1,\"a, b\",''=c,flag\n-1.5,'@cmd,''+d,True\n2.0,'-x,,False\n"
    pd.testing.assert_frame_equal(read(written(frame)), frame)


@pytest.mark.parametrize("name", ["diamond", "jules", "sicopolis"])
def test_real_ensembles_are_read_exactly(data_folder, name):
    """pandas before 3.1 rounds some numbers wrongly, so the reference is Python's `float`."""
    path = data_folder / name / "train.csv"
    np.testing.assert_array_equal(read_table(path), pd.read_csv(path, dtype=str).map(float))


@pytest.mark.parametrize("separator", [",", ";", "\t", " "])
def test_quoted_cells_keep_their_separators_and_lines_keep_their_numbers(read, separator):
    frame = pd.DataFrame({"note": ['a, b; "c"', "two\nlines", "5 inch"], "y": [0.5, 2, 3]}, index=[1, 2, 3])
    text = frame.to_csv(sep=separator, index=False, lineterminator="\n")
    pd.testing.assert_frame_equal(read(text), frame)
    with pytest.raises(InputError, match="line 6 has 1 cells"):
        read(text + "short\n")


def test_rows_far_below_the_sample_are_read_with_the_same_care(read):
    frame = pd.DataFrame(np.random.default_rng(0).lognormal(0, 9, (12_000, 3)), columns=["x", "y", "z"])
    text = written(frame)
    table = read(text + ',,\n1,NA,"1,200.5",\n')
    np.testing.assert_array_equal(table, np.vstack([frame, [1, np.nan, 1200.5]]))
    with pytest.raises(InputError, match="line 12003 has 2 cells"):
        read(text + "\n1,2\n")
    with pytest.raises(InputError, match="'0,5' on line 12002"):
        read(text + '1,2,"0,5"\n')


def test_a_wide_table_under_a_title(read):
    frame = pd.DataFrame(np.random.default_rng(0).random((30, 900)), range(1, 31)).add_prefix("y")
    text = "Runs of May\n" + frame.to_csv(sep=";", decimal=",")
    pd.testing.assert_frame_equal(read(text), frame, check_exact=True)


@pytest.mark.parametrize("word", ["-nan", "+NaN", "-nan(ind)"])
def test_the_nan_of_a_c_program_is_missing_in_any_row(read, word):
    table = read(f"first,last,all,mixed\n{word},1,{word},NA\n2.5,{word},{word},1D+0\n3,3,{word},{word}\n")
    nan = np.nan
    np.testing.assert_array_equal(table, [[nan, 1, nan, nan], [2.5, nan, nan, 1], [3, 3, nan, nan]])


def test_equal_values_of_different_types_are_written_as_they_are():
    frame = pd.DataFrame({"count": [1, "many"], "switch": [True, "auto"]})
    assert written(frame) == "count,switch\n1,True\nmany,auto\n"
