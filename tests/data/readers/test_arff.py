"""Weka's and KEEL's files."""

import re

import numpy as np
import pandas as pd
import pytest
from hypothesis import given
from hypothesis import strategies as st

from data.reading_checks import read, read_both, refusal
from everyk.data.readers.arff import read_arff
from everyk.errors import EverykError
from everyk.options.reading import Reading
from studies.awkward import seeded

WORDS = st.text("ab ?%{},'\"\\\n\té@1", max_size=5)
NUMBERS = st.floats(allow_nan=False, allow_infinity=False) | st.just(0.0)
SAMPLE = """% A comment's quote
@RELATION 'a sample'
@attribute 'the size' integer [1,10]
@attribute mark {'?', b, "c d"} % another
@attribute seen date "dd/MM/yyyy HH:mm"
@attribute remark string
@data
1, '?', "02/01/1970 12:00", 'it\\'s'
?, ?, ?, ?
{1 "c d", 3 x}
"""


@pytest.fixture(scope="module")
def parse(tmp_path_factory):
    path = tmp_path_factory.mktemp("arff") / "table.arff"

    def parse(text):
        path.write_bytes(text.encode())
        return read_arff(str(path), Reading()).frame

    return parse


def cells(frame):
    return [[None if pd.isna(cell) else cell for cell in row] for row in frame.itertuples(index=False)]


def token(value):
    if isinstance(value, str):
        return "'" + re.sub(r"['\\]", r"\\\g<0>", value).replace("\n", "\\n") + "'"
    return "?" if value is None else repr(value)


@st.composite
def tables(draw):
    kinds = draw(st.dictionaries(WORDS, st.none() | st.lists(WORDS, min_size=1, unique=True), min_size=1, max_size=4))
    row = st.tuples(*(st.none() | (st.sampled_from(kind) if kind else NUMBERS) for kind in kinds.values()))
    return kinds, draw(st.lists(row.map(list), min_size=1, max_size=5))


@seeded(100)
@given(table=tables(), sparse=st.booleans())
def test_a_written_table_comes_back(parse, table, sparse):
    kinds, rows = table
    lines = ["@relation r"]
    for name, kind in kinds.items():
        lines.append(f"@attribute {token(name)} " + ("{" + ",".join(map(token, kind)) + "}" if kind else "real"))
    lines.append("@data")
    zeros = [kind[0] if kind else 0 for kind in kinds.values()]
    for row in rows:
        pairs = (f"{at} {token(value)}" for at, value in enumerate(row) if value != zeros[at])
        lines.append("{" + ", ".join(pairs) + "}" if sparse else ",".join(map(token, row)))
    frame = parse("\n".join(lines))
    assert list(frame) == list(kinds)
    assert cells(frame) == rows


@seeded(300)
@given(at=st.integers(0, len(SAMPLE)), cut=st.integers(0, 12), junk=WORDS)
def test_damaged_text_is_read_or_refused_with_its_line(parse, at, cut, junk):
    text = SAMPLE[:at] + junk + SAMPLE[at + cut :]
    try:
        assert len(parse(text)) <= text.count("\n")
    except EverykError as error:
        assert 1 <= int(re.search(r", line (\d+): ", str(error))[1]) <= text.count("\n") + 1


def test_every_type_and_a_quoted_question_mark(parse):
    noon = pd.Timestamp("1970-01-02 12:00", tz="UTC")
    assert cells(parse(SAMPLE)) == [[1, "?", noon, "it's"], [None] * 4, [0, "c d", pd.Timestamp(0, tz="UTC"), "x"]]
    assert parse(SAMPLE)["the size"].dtype == np.float64


@pytest.mark.parametrize(
    ("pattern", "written"),
    [
        ("M/d/yyyy H:m", "3/7/2021 15:4"),
        ("MMMM d, yyyy hh:mm a", "March 7, 2021 03:04 PM"),
        ("EEE MMM dd HH:mm:ss zzz yyyy", "Sun Mar 07 07:04:00 PST 2021"),
        ("EEEE dd.MM.yyyy HH:mm z", "Sunday 07.03.2021 16:04 GMT+01:00"),
        ("yyyy-MM-dd'T'HH:mm:ss.SSSZ", "2021-03-07T17:04:00.000+0200"),
        ("yyyyMMddHHmmXXX", "202103071504Z"),
        ("'day' D 'of' yyyy, h 'o''clock' a mm%", "day 66 of 2021, 3 o'clock PM 04%"),
    ],
)
def test_dates_follow_javas_patterns(parse, pattern, written):
    frame = parse(f'@relation r\n@attribute seen date "{pattern}"\n@data\n"{written}"\n')
    assert cells(frame) == [[pd.Timestamp("2021-03-07 15:04", tz="UTC")]]


def test_a_pattern_that_cannot_be_read_is_blamed_and_not_the_value(parse):
    with pytest.raises(EverykError, match="line 2: 'ww' in the date format of 'seen'"):
        parse('@relation r\n@attribute seen date "yyyy-ww"\n@data\n2021-09\n')


@pytest.mark.parametrize(
    ("row", "message"),
    [
        ("1, z, ?, ?", "'z' in 'mark' is not one of"),
        ("one, b, ?, ?", "'one' in 'the size'"),
        ("1, b, ?", "3 values for 4"),
        ("1, b, ?, 'open", "never closed"),
        ("1, b, ?, x, {2}", "weights"),
        ("{4 1}", "not a position"),
    ],
)
def test_a_damaged_row_is_named(parse, row, message):
    with pytest.raises(EverykError, match=f"line 11: .*{message}"):
        parse(SAMPLE + row)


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


@pytest.mark.parametrize("name", ["t.dat", "t.arff", "t"])
def test_keels_inputs_and_outputs(tmp_path, name):
    (tmp_path / name).write_text(KEEL)
    examples = read(tmp_path / name)
    assert (examples.target, examples.columns.numeric) == ("Kind", ("u", "label"))
    assert str(examples.values.tolist()) == "[[1.5, 1.0], [nan, 9.0]]"


def test_two_digit_years_lie_in_the_past_and_a_test_set_follows(tmp_path):
    for name, years in ("train", (50, 68, 69, 89)), ("test", (24, 24)):
        rows = "".join(f"01/02/{year},{'ab'[at % 2]}\n" for at, year in enumerate(years))
        header = "@relation r\n@attribute born date MM/dd/yy\n@attribute class {a,b}\n@data\n"
        (tmp_path / f"{name}.arff").write_text(header + rows)
    train, test = read_both(tmp_path / "train.arff", test=tmp_path / "test.arff")
    days = pd.to_datetime(np.append(train.values, test.values), unit="D")
    assert days.strftime("%Y-%m-%d").tolist() == [f"19{year}-01-02" for year in (50, 68, 69, 89, 24, 24)]


@pytest.mark.parametrize(("count", "target", "feature"), [(2, "p", "r"), (-2, "r", "p")])
def test_mekas_labels_are_no_features(count, target, feature, tmp_path):
    body = "".join(f"@attribute {name} {{0,1}}\n" for name in "pqr") + "@data\n0,1,1\n1,0,0\n"
    (path := tmp_path / "t.arff").write_text(f"@relation 'Music: -C {count} -split 3'\n{body}")
    assert "several labels for each row" in refusal(path)
    assert read(path, target=target).columns.names == (feature,)
    path.write_text(f"@relation 'Music: -C {count // 2}'\n{body}")
    assert read(path).target == target
