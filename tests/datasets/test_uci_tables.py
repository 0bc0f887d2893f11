"""The benchmark's splits, and tables as people save them."""

import hashlib
import threading
from functools import partial
from http.server import HTTPServer, SimpleHTTPRequestHandler

import numpy as np
import pandas as pd
import pytest

from bnn_core.datasets import DataError, tables

VALUES = np.random.default_rng(0).normal(10, 5, (308, 7)).round(2)
FRAME = pd.DataFrame(VALUES, columns=[*"abcde", "Froude number", "resistance"])
CLEAN = FRAME.to_csv(index=False)


@pytest.fixture(autouse=True)
def invented_yacht(monkeypatch):
    source = tables.UCI["yacht"]._replace(target_mean=VALUES[:, -1].mean(), md5=hashlib.md5(CLEAN.encode()).hexdigest())
    monkeypatch.setitem(tables.UCI, "yacht", source)


def loaded(folder, text, name="yacht.csv", encoding="utf-8"):
    (folder / name).parent.mkdir(exist_ok=True)
    (folder / name).write_bytes(text.encode(encoding))
    return tables.load("yacht", folder)


@pytest.mark.parametrize(
    ("rows", "first"), [(308, [170, 179, 290, 178]), (1030, [250, 184, 16, 471]), (9568, [6539, 2124, 9175, 8228])]
)
def test_a_split_is_the_benchmarks(rows, first):
    """`first` is how the benchmark's index_test_3.txt begins."""
    train, test = tables.Table("any", np.zeros((rows, 2), np.float32)).rows(3)
    assert test[:4].tolist() == first
    assert sorted([*train, *test]) == list(range(rows)) and len(train) == round(0.9 * rows)


def test_validation_rows_are_training_rows():
    table = tables.load("Auto MPG")
    assert table.values.shape == tables.SHAPES["auto-mpg"] and np.isfinite(table.values).all()
    assert np.concatenate(table.without_test().rows(0)).tolist() == table.rows(0)[0].tolist()
    assert table.fingerprint["sha256"] != table.without_test().fingerprint["sha256"]
    with pytest.raises(ValueError, match="0 to 19"):
        table.draw(20)


SAVED = {
    "semicolons": FRAME.to_csv(index=False, sep=";"),
    "decimal commas": FRAME.to_csv(index=False, sep=";", decimal=","),
    "quoted decimal commas": FRAME.to_csv(index=False, decimal=","),
    "tabs": FRAME.to_csv(index=False, sep="\t"),
    "tabs and decimal commas": FRAME.to_csv(index=False, sep="\t", decimal=","),
    "aligned": FRAME.to_string(index=False),
    "quoted": FRAME.to_csv(index=False, quoting=1),
    "no header, with a byte-order mark": "\ufeff" + FRAME.to_csv(index=False, header=False),
    "a title": "Yachts of Delft,,,,,,\n1981,,,,,,\n\n" + CLEAN,
    "empty rows and columns": CLEAN.replace("\n", ",,\r\n,,,,,,,,\r\n"),
    "spaces": CLEAN.replace(",", " , "),
}


@pytest.mark.parametrize("text", SAVED.values(), ids=SAVED)
def test_a_table_as_it_is_saved_reads_as_a_clean_one(tmp_path, text):
    assert (loaded(tmp_path, text).values == VALUES.astype(np.float32)).all()


@pytest.mark.parametrize("name", ["Yacht.CSV", "UCI/yacht.csv", "yacht.tsv"])
def test_the_file_is_found(tmp_path, name):
    assert loaded(tmp_path, CLEAN.replace("resistance", "résistance"), name, "cp1252").values.shape == (308, 7)


@pytest.mark.parametrize(
    ("text", "cause"),
    [
        (FRAME.to_csv(), "line 2: 8 columns"),
        (FRAME[:-1].to_csv(index=False), "307 rows"),
        (FRAME.iloc[:, ::-1].to_csv(index=False), "last column must be the resistance"),
        (FRAME.assign(b=FRAME.b.mask(FRAME.index == 5)).to_csv(index=False), "line 7: the cell in column 2 is empty"),
        (FRAME.assign(b=FRAME.b.mask(FRAME.index == 5)).to_csv(index=False, sep="\t"), "line 7: 6 columns"),
        (CLEAN + "mean,1,2,3,4,5,6\n", "line 310"),
        ("", "0 rows"),
    ],
    ids=["index", "short", "reversed", "hole", "hole between tabs", "footer", "empty"],
)
def test_another_table_is_refused_with_the_cause(tmp_path, text, cause):
    with pytest.raises(DataError, match=cause):
        loaded(tmp_path, text)


def test_what_is_not_a_table_is_refused(tmp_path, monkeypatch):
    with pytest.raises(DataError, match=r"put yacht\.csv"):
        tables.load("yacht", tmp_path)
    with pytest.raises(DataError, match="CSV UTF-8"):
        loaded(tmp_path, CLEAN, encoding="utf-16")
    monkeypatch.setattr(tables, "MAX_BYTES", 100)
    with pytest.raises(DataError, match="larger"):
        loaded(tmp_path, CLEAN)


def test_a_table_downloads_once_and_again_if_it_is_damaged(tmp_path, monkeypatch):
    server = HTTPServer(("127.0.0.1", 0), partial(SimpleHTTPRequestHandler, directory=tmp_path))
    threading.Thread(target=server.serve_forever, args=(0.01,), daemon=True).start()
    monkeypatch.setenv("no_proxy", "127.0.0.1")
    monkeypatch.setattr(tables, "URL", f"http://127.0.0.1:{server.server_port}/{{name}}")
    monkeypatch.setattr(tables, "user_cache_path", lambda name: tmp_path / "cache")
    try:
        with pytest.raises(DataError, match="could not download yacht"):
            tables.load("yacht")
        (tmp_path / "yacht").write_bytes(CLEAN.encode())
        first = tables.load("yacht").fingerprint
        (tmp_path / "cache" / "uci" / "yacht.txt").write_text("cut short")
        assert tables.load("yacht").fingerprint == first
    finally:
        server.shutdown()
        server.server_close()
    assert tables.load("yacht").fingerprint == first
