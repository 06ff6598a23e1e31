"""Every source of sparse rows gives the examples that the same rows give when they are dense."""

import bz2

import numpy as np
import pandas as pd
import pytest
import xarray as xr
from scipy import sparse
from sklearn.datasets import dump_svmlight_file

import everyk
from everyk import EverykError
from everyk.arrays import SparseRows
from everyk.data import loading, prepare
from everyk.data.examples import as_dense
from everyk.options.reading import Reading
from peak_memory import peak_of
from sparse_data import texts

X, Y = texts(200, 120)
X[0, -1] = 1


def read(data, y=None, test=None, **options):
    return prepare(data, y, test=test, reading=Reading(**options))


def assert_sparse(examples, values):
    assert isinstance(examples.values, SparseRows)
    np.testing.assert_array_equal(as_dense(examples).values[:], values)


@pytest.mark.parametrize("form", ["csr", "csc", "coo", "bsr", "dia"])
@pytest.mark.filterwarnings("ignore::scipy.sparse.SparseEfficiencyWarning")
def test_scipy_matrices_in_memory_and_saved(form, tmp_path):
    matrix = sparse.csr_array(X.astype(np.int16)).asformat(form)
    sparse.save_npz(tmp_path / "X.npz", matrix)
    for data in (matrix, tmp_path / "X.npz"):
        assert_sparse(read(data, Y)[0], X)
    np.save(tmp_path / "y.npy", Y)
    assert (everyk.load(tmp_path / "X.npz", labels=tmp_path / "y.npy")[0] != matrix).nnz == 0


def test_repeated_unsorted_and_stored_zeros_leave_the_users_matrix_alone():
    matrix = sparse.csr_array(([1.0, 0, 2, 4, 5, -5], [7, 1, 7, 3, 2, 2], [0, 4, 6]), (2, 50))
    examples, _ = read(matrix, [0, 1])
    assert (examples.values.column.tolist(), examples.values.value.tolist()) == ([3, 7], [4, 3])
    assert matrix.indices.tolist() == [7, 1, 7, 3, 2, 2]


def test_a_damaged_or_unsuited_matrix_is_refused(tmp_path):
    np.savez(tmp_path / "X.npz", format="csr", shape=[2, 3], data=[1, 1], indices=[0, 9], indptr=[0, 1, 2])
    for data, message in [
        (tmp_path / "X.npz", "Cannot read .*X.npz: .*< 3"),
        (sparse.coo_array(np.ones(2)), "a row for each example"),
        (sparse.csr_array(np.eye(2) * 1j), "real numbers"),
    ]:
        with pytest.raises(EverykError, match=message):
            read(data, [0, 1])


def test_options_name_the_columns_of_a_sparse_matrix():
    assert_sparse(read(sparse.csr_array(np.c_[Y, X]), target=0, drop=[1])[0], X[:, 1:])


@pytest.mark.parametrize("name", ["rows.svm", "rows.txt", "a9a", "a9a.t", "rcv1.binary.bz2"])
@pytest.mark.parametrize("zero_based", [False, True])
def test_libsvm_under_any_name(name, zero_based, tmp_path):
    dump_svmlight_file(
        X, Y - 1, str(path := tmp_path / name), zero_based=zero_based, query_id=np.arange(200) % 9, comment="Texts"
    )
    saved = b"\xef\xbb\xbf" + path.read_bytes().replace(b"\n", b"\r\n")
    path.write_bytes(bz2.compress(saved) if name.endswith(".bz2") else saved)
    examples, _ = read(path, group="qid")
    assert_sparse(examples, X)
    assert (examples.class_names.tolist(), examples.group.tolist()) == ([-1, 0, 1], [row % 9 for row in range(200)])


@pytest.mark.parametrize(
    ("train", "test", "expected"),
    [
        ("1:1\n-1 3:2", "2:5", [0, 5, 0]),
        ("1:1\n-1 2:2", "4:5", [0, 0, 0, 5]),
        ("0:1\n-1 2:2", "1:5", [0, 5, 0]),
        ("1:1\n-1 2:2", "0:5", [5, 0, 0]),
    ],
)
def test_two_libsvm_files_share_their_columns(train, test, expected, tmp_path):
    (tmp_path / "train").write_text(f"+1 {train}\n")
    (tmp_path / "test").write_text(f"+1 {test}\n")
    first, second = read(tmp_path / "train", test=tmp_path / "test")
    assert_sparse(second, [expected])
    assert [first.columns.names[column] for column in first.values.column] == [train[0], train[-3]]


@pytest.mark.parametrize("line", ["1,2 1:1", "1 2:1 1:1", "1 1:x", "cat 1:1", "1 9999999999:1"])
def test_a_damaged_line_of_libsvm_is_named(line, tmp_path):
    (tmp_path / "rows.txt").write_text(f"1 1:1\n\n{line}\n")
    with pytest.raises(EverykError, match=f"line 3: '{line}' is not a row of LIBSVM"):
        read(tmp_path / "rows.txt")


def mixed_frame():
    """Counts, flags, an ordinary column, a column that omits 2, and missing values."""
    frame = pd.DataFrame(X).add_prefix("w").astype({f"w{at}": bool for at in range(20, 60)})
    frame.loc[[3, 9], "w70"], frame["w71"], frame["w21"] = np.nan, frame.w71 + 2, ~frame.w21
    fill = {name: frame[name].mode()[0].item() for name in frame if name != "w0"}
    return frame, frame.astype({name: pd.SparseDtype(frame[name].dtype, value) for name, value in fill.items()})


@pytest.mark.parametrize(
    "options", [{}, {"metric": "cosine"}, {"nominal": "w5", "drop": "w6", "na_values": "3"}], ids=str
)
def test_a_sparse_frame_gives_what_its_dense_one_gives(options):
    dense, frame = mixed_frame()
    sweeps = [
        everyk.sweep(train[:150], Y[:150], test=(test[150:][dense.columns[::-1]], Y[150:]), k="1-5", **options)
        for train, test in [(dense, dense), (frame, frame), (frame, dense), (dense, frame)]
    ]
    for sweep in sweeps[1:]:
        xr.testing.assert_identical(sweep, sweeps[0])
    assert "inverted index" in everyk.sweep(frame, Y, dry_run=True, **options).search


def test_a_frame_that_omits_nan_has_missing_values_and_a_warning():
    frame = pd.DataFrame(np.where(X == 0, np.nan, X)).astype("Sparse[float]")
    examples, _ = read(frame, Y)
    assert np.isnan(examples.values).sum() == (X == 0).sum() and any("fillna(0)" in each for each in examples.warnings)
    assert_sparse(read(frame.fillna(0), Y)[0], X)


def write_arff(path, rows, labels, is_sparse):
    """Every second attribute is nominal, and its first category is not the first by name."""
    lines = [
        "@relation r",
        *(f"@attribute w{at} {'{no, maybe, yes}' if at % 2 else 'real'}" for at in range(rows.shape[1])),
    ]
    lines += ["@attribute class {c, b, a}", "@data"]
    for row, label in zip(rows, labels, strict=True):
        values = {
            at: "?" if np.isnan(row[at]) else ("no", "maybe", "yes")[min(int(row[at]), 2)] if at % 2 else row[at]
            for at in (np.flatnonzero(row) if is_sparse else range(len(row)))
        }
        values |= {len(row): "cba"[label]} if label or not is_sparse else {}
        lines.append(
            "{" + ", ".join(f"{at} {value}" for at, value in values.items()) + "}"
            if is_sparse
            else ",".join(map(str, values.values()))
        )
    path.write_text("\n".join(lines))
    return path


def test_sparse_arff_gives_what_dense_arff_gives(tmp_path, monkeypatch, command):
    rows = np.where(np.random.default_rng(0).random(X.shape) < 0.002, np.nan, X)
    path, dense = (write_arff(tmp_path / f"{is_sparse}.arff", rows, Y, is_sparse) for is_sparse in (True, False))
    expected = everyk.sweep(dense, k="1-5")
    assert_sparse(read(path)[0], read(dense)[0].values)
    xr.testing.assert_equal(everyk.sweep(path, k="1-5"), expected)
    assert command("inspect", path).out.replace("True", "False") == command("inspect", dense).out
    pd.testing.assert_frame_equal(everyk.load(path)[0], everyk.load(dense)[0])
    monkeypatch.setattr(loading, "DENSE_CELLS", 0)
    frame, y = everyk.load(path)
    assert isinstance(frame.w3.dtype, pd.SparseDtype)
    xr.testing.assert_equal(everyk.sweep(frame, y, k="1-5"), expected)


@pytest.mark.parametrize(
    ("row", "message"), [("{3 perhaps}", "'perhaps' in 'w3' is not one of"), ("{2 x}", "'x' in 'w2'")]
)
def test_a_wrong_value_in_sparse_arff_is_named(row, message, tmp_path):
    path = write_arff(tmp_path / "rows.arff", X, Y, True)
    path.write_text(f"{path.read_text()}\n{row}")
    with pytest.raises(EverykError, match=f"line 324: {message}"):
        read(path)


def test_omitted_strings_and_dates_are_wekas_zeros(tmp_path):
    kinds = {"s": "string", "d": "date yyyy-MM-dd", "e": "date", "c": "{b, a}"}
    header = "".join(f"@attribute {name} {kind}\n" for name, kind in kinds.items()) + "@data\n"
    (tmp_path / "rows.arff").write_text(header + "{}\n{0 first, 1 1970-01-03, 2 1970-01-02, 3 a}\n{0 second}\n")
    frame, y = everyk.load(tmp_path / "rows.arff")
    assert frame.to_dict("list") == {"s": ["first", "first", "second"], "d": [0, 2, 0], "e": [0, 1, 0]}
    assert y.tolist() == ["b", "a", "b"]


def test_sparse_arff_takes_room_for_its_entries_alone(tmp_path):
    attributes = "".join(f"@attribute w{at} {'{0, 1}' if at % 2 else 'real'}\n" for at in range(600))
    rows = "".join(f"{{{row % 600} 1}}\n" for row in range(12_000))
    (tmp_path / "rows.arff").write_text(f"@relation r\n{attributes}@data\n{rows}")
    (examples, _), peak = peak_of(lambda: read(tmp_path / "rows.arff"))
    assert examples.values.entries == 11_980 and peak < 2 * 12_000 * 600
