"""Short ways to read an input and to compare what comes of it."""

from dataclasses import replace

import numpy as np
import pytest

from everyk.data import prepare
from everyk.errors import EverykError, as_flags, with_flags
from everyk.options.reading import Reading


def read_both(data, y=None, *, test=None, unlabelled_test=False, **options):
    """Return the training and the test set, with the notes and warnings as the command line words them."""
    train, test = prepare(data, y, test=test, unlabelled_test=unlabelled_test, reading=Reading.parse(options))
    notes, warnings = (tuple(map(with_flags, texts)) for texts in (train.notes, train.warnings))
    return replace(train, notes=notes, warnings=warnings), test


def read(data, y=None, **options):
    return read_both(data, y, **options)[0]


def refusal(data, y=None, **options):
    """Return the message with which an input is refused, as the command line words it."""
    with pytest.raises(EverykError) as caught:
        read(data, y, **options).values[:]
    with as_flags():
        return str(caught.value)


def assert_same(found, expected):
    assert found.columns == expected.columns
    np.testing.assert_array_equal(found.values[:], expected.values[:], strict=True)
    for name in ("row", "label", "class_names", "group", "id"):
        np.testing.assert_array_equal(getattr(found, name), getattr(expected, name), strict=True)
