"""The example's reader gives the numbers in a file, or names the line that it cannot read."""

import gzip
import runpy

import numpy as np
import pytest

from tests.support import ROOT

read = runpy.run_path(str(ROOT / "examples" / "matrix_market.py"))["read"]
FILE = "%%MatrixMarket matrix coordinate real general\n% Zürich\n2 2 2\n1 1 150\n2 1 -4.5\n"


@pytest.mark.parametrize(
    "content",
    [
        FILE.replace("150", "1.5D+02").encode(),
        FILE.replace("150", "+1500d-1 % kN").encode(),
        FILE.replace("\n", "\r\n").encode("utf-8-sig"),
        FILE.replace("\n", "\r").encode("cp1252"),
        ("\n" + FILE.upper().replace(" ", "\t ").replace("\n", " \n\n")).encode(),
    ],
    ids=["fortran", "signs and a remark", "windows", "old encodings", "typed"],
)
def test_files_as_people_save_them(tmp_path, content):
    (tmp_path / "A.mtx").write_bytes(content)
    (tmp_path / "A.mtx.gz").write_bytes(gzip.compress(content))
    for name in "A.mtx", "A.mtx.gz":
        np.testing.assert_array_equal(read(tmp_path / name).toarray(), [[150, 0], [-4.5, 0]])


def test_a_dense_complex_file(tmp_path):
    (tmp_path / "b.mtx").write_text("%%MatrixMarket matrix array complex general\n1 1\n1D1 -2.\n")
    assert read(tmp_path / "b.mtx").tolist() == [[10 - 2j]]


@pytest.mark.parametrize(
    ("old", "new", "message"),
    [
        ("-4.5", "4,5", "line 5 is '2 1 4,5'.*a point before any decimals"),
        ("150", "1 500", "line 4 is '1 1 1 500', but must hold 3 number"),
        ("150", "1.5+02", "line 4"),
        ("150", "150kN", "line 4"),
        ("real", "integer", "line 5 .* 'coordinate integer'"),
        ("2 2 2", "2;2;2", "line 3 .* the sizes"),
        ("2 2 2", "2 2 3", "Truncated"),
        ("%%", "", "starts with 'matrixmarket"),
    ],
)
def test_what_would_be_misread_is_refused(tmp_path, old, new, message):
    (tmp_path / "A.mtx").write_text(FILE.replace(old, new), encoding="utf-8")
    with pytest.raises(ValueError, match=f"cannot read .*{message}"):
        read(tmp_path / "A.mtx")
