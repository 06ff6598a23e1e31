"""The target and the features that a format declares, and a target that is only a guess."""

import pandas as pd
import pytest

from data.reading_checks import read, read_both, refusal

ORANGE = "kind\tname\tsize\tgrade\tlabel\nd\ts\tc\t1 2\td\nclass\t\t\t\tmeta\n" + "".join(
    f"{'ab'[at % 2]}\tn{at}\t{at}.5\t{at % 2 + 1}\tx\n" for at in range(4)
)
KEEL = """@relation toy
@attribute Kind{lo, hi}
@attribute u real[0.0, 9.0]
@attribute label integer [0, 9]
@attribute unused real
@inputs u, label
@outputs Kind
@data
lo, 1.5, 1, 0
hi, <null>, 9, 0
"""


@pytest.fixture
def write(tmp_path):
    def write(text, name):
        (tmp_path / name).write_text(text)
        return tmp_path / name

    return write


def test_oranges_roles_and_types(write):
    train, test = read_both(path := write(ORANGE, "t.tab"), test=path, id="name")
    assert (train.target, train.columns.numeric, train.columns.nominal) == ("kind", ("size",), {"grade": ("1", "2")})
    assert (test.id.tolist(), test.label.tolist()) == (["n0", "n1", "n2", "n3"], [0, 1, 0, 1])


def test_several_declared_targets_need_a_choice(write):
    path = write(ORANGE.replace("class\t\t\t", "class\t\t\tclass"), "t.tab")
    assert "'kind', 'grade'. Say which is the class with --target" in refusal(path)
    assert read(path, target="grade").target == "grade"


@pytest.mark.parametrize("name", ["t.dat", "t.arff", "t"])
def test_keels_inputs_and_outputs(write, name):
    examples = read(write(KEEL, name))
    assert (examples.target, examples.columns.numeric) == ("Kind", ("u", "label"))
    assert str(examples.values.tolist()) == "[[1.5, 1.0], [nan, 9.0]]"


def test_a_last_column_of_remarks_is_no_target_in_silence(write):
    path = write("size,grade,remark\n1,a,late\n2,b,ill\n" + "3,a,\n4,b,\n" * 3, "t.csv")
    assert "empty in 6 of 8 rows. If it holds remarks, give --drop 'remark'" in read(path).warnings[-1]
    assert read(path, target="remark").warnings == ()


def test_one_of_hives_files_is_known_by_its_first_bytes(tmp_path):
    pd.DataFrame({"u": [1.5, 2], "kind": ["a", "b"]}).to_parquet(tmp_path / "000000_0")
    assert read(tmp_path / "000000_0").values[:].tolist() == [[1.5], [2]]
