"""The columns of a short table are read together, to the same result as one by one."""

import pandas as pd
import pytest

from data.reading_checks import assert_same, read_both
from everyk.data import cells

COLUMNS = {
    "plain": ["1.5", " -2 ", "3e2", "?"],
    "whole": ["7", "-999", "0", None],
    "empty": ["", "NA", "?", ""],
    "code": ["01067", "10115", "20095", "80331"],
    "money": ["$1", "$2", "$3", "$4"],
    "words": ["?", "red", " red", "blue"],
    "class": list("aabb"),
}


@pytest.mark.parametrize("options", [{}, {"na_values": "-999.0"}, {"nominal": "whole"}, {"numeric": "words"}])
@pytest.mark.parametrize("mark", ".,")
def test_together_as_one_by_one(mark, options, monkeypatch):
    frame = pd.DataFrame(COLUMNS).replace("1.5", f"1{mark}5")
    together = read_both(frame, test=frame.assign(words="3"), **options)
    assert together[0].values[:3, 0].tolist() == [1.5, -2, 300]
    monkeypatch.setattr(cells, "SHORT_ROWS", 0)
    for found, expected in zip(together, read_both(frame, test=frame.assign(words="3"), **options), strict=True):
        assert_same(found, expected)
        assert found.warnings == expected.warnings
