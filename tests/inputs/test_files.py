import os

import pandas as pd
import pytest
from pandas.testing import assert_frame_equal

from lightemu import InputError, read_table
from lightemu.inputs.tables import write_table

RUNS = pd.DataFrame(
    {"code": [1, 2, 3], "mass": [1.234, 2.5, 1e-9], "base": ["near", "NA", "far"], "y": [0.1, None, 2.0]},
    index=range(1, 4),
)


def test_a_workbook_with_a_title_and_an_index_reads_as_the_plain_table(tmp_path):
    with pd.ExcelWriter(tmp_path / "runs.XLSX", engine="openpyxl") as writer:
        RUNS.to_excel(writer, startrow=3, startcol=1)
        writer.sheets["Sheet1"]["A1"] = "Runs of the spring campaign"
        writer.book.create_sheet("empty")
    assert_frame_equal(read_table(tmp_path / "runs.XLSX"), RUNS, check_exact=True)


def test_one_of_several_sheets_has_to_be_named(tmp_path):
    with pd.ExcelWriter(tmp_path / "runs.xlsx") as writer:
        RUNS[:2].to_excel(writer, sheet_name="old", index=False)
        RUNS.to_excel(writer, sheet_name="new", index=False)
    with pytest.raises(InputError, match="'old', 'new'"):
        read_table(tmp_path / "runs.xlsx")
    assert_frame_equal(read_table(tmp_path / "runs.xlsx", sheet="new"), RUNS)


def test_parquet_keeps_a_named_index_and_drops_an_unnamed_one(tmp_path):
    for frame in (RUNS.set_index("code"), RUNS.set_axis([7, 3, 9])):
        frame.to_parquet(tmp_path / "runs.parquet")
        assert_frame_equal(read_table(tmp_path / "runs.parquet"), RUNS, check_exact=True)


@pytest.mark.parametrize(("name", "kind"), [("runs.xlsx", "workbook"), ("runs.parquet", "Parquet")])
def test_a_file_that_is_not_what_its_name_says_is_named(tmp_path, name, kind):
    RUNS.to_csv(tmp_path / name)
    with pytest.raises(InputError, match=f"{name}.*{kind}"):
        read_table(tmp_path / name)


def test_text_in_another_encoding_is_refused_until_that_is_named(tmp_path):
    (tmp_path / "runs.csv").write_text("base,y\n東京、港,1\n", encoding="shift_jis")
    with pytest.raises(InputError, match="--encoding"):
        read_table(tmp_path / "runs.csv")
    assert read_table(tmp_path / "runs.csv", "shift_jis")["base"].tolist() == ["東京、港"]


@pytest.mark.skipif(not hasattr(os, "mkfifo"), reason="it needs named pipes")
def test_a_pipe_is_written_to_and_not_replaced(tmp_path):
    os.mkfifo(pipe := tmp_path / "pipe")
    with open(os.open(pipe, os.O_RDONLY | os.O_NONBLOCK)) as reader:
        write_table(RUNS[["code"]], pipe)
        assert reader.read() == "code\n1\n2\n3\n" and pipe.is_fifo()


def test_a_name_may_start_with_a_tilde(tmp_path, monkeypatch):
    monkeypatch.chdir(tmp_path)
    RUNS.to_csv(tmp_path / "~$runs.csv")
    assert_frame_equal(read_table("~$runs.csv"), RUNS)


def test_a_link_is_written_through_and_kept(tmp_path):
    (link := tmp_path / "latest.csv").symlink_to("runs.csv")
    write_table(RUNS[["code"]], link)
    assert link.is_symlink() and (tmp_path / "runs.csv").read_text() == "code\n1\n2\n3\n"
