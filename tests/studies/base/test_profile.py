"""The one pass over an input, and the checksum by which a store knows its data."""

from dataclasses import replace

import numpy as np
import pytest

import everyk
from everyk.data import Examples
from everyk.data.examples import Columns
from everyk.search import duplicates, threads
from everyk.studies.base.profile import Profile
from spying import spy

CODES = np.array([0, 1, 1, 0], np.int32)
EXAMPLES = Examples("rows", np.eye(4), Columns(list("abcd"), {}, False), np.arange(4), CODES, np.array([0, 1]), "y")


def checksum(**roles):
    return Profile.of(EXAMPLES.with_roles(**roles), refuses_empty=False).checksum.result()


def test_every_role_counts_by_its_name_and_values_but_not_by_its_order():
    roles = ("group", "id", "time", "fold", "another")
    checksums = {checksum(), *(checksum(**{role: codes}) for role in roles for codes in (CODES, 1 - CODES))}
    assert len(checksums) == 1 + 2 * len(roles)
    assert checksum(time=CODES, another=CODES) == checksum(another=CODES, time=CODES)


@pytest.mark.parametrize("order", ["C", "F"])
def test_threads_and_ranges_of_rows_leave_the_profile_as_it_is(order, monkeypatch):
    values = np.random.default_rng(0).normal(5, size=(2500, 4)) * [1, -1, 1, np.nan]
    values[:200, :2], values[[70, 2000]], values[2400] = np.nan, np.nan, values[300]
    examples = replace(EXAMPLES, values=np.asarray(values, order=order), row=np.arange(2500), label=np.zeros(2500, int))
    whole = Profile.of(examples, refuses_empty=False)
    monkeypatch.setattr(threads, "VALUES_PER_READ", 1)
    with threads.searching_on(3):
        profile = Profile.of(examples, refuses_empty=False)
    assert profile.checksum.result() == whole.checksum.result()
    assert np.array_equal(profile.extent.least, [*np.nanmin(values[:, :3], axis=0), 0])
    assert np.array_equal(profile.extent.greatest, [*np.nanmax(values[:, :3], axis=0), 0])
    assert profile.extent.present.tolist() == [2299, 2299, 2498, 0]
    assert (profile.blank.tolist(), profile.first_copy[[2000, 2400]].tolist()) == ([70, 2000], [70, 300])
    assert np.array_equal(profile.sampled, values[profile.sample], equal_nan=True)


@pytest.mark.parametrize("change", ["none", "code", "unlabelled"])
def test_the_pass_that_looks_for_missing_codes_serves_the_profile_only_of_the_same_rows(change, monkeypatch):
    X, y = np.random.default_rng(0).random((300, 3)), np.arange(300.0) % 2
    X[5, 0], y[7] = -999 if change == "code" else 0, np.nan if change == "unlabelled" else 1
    expected = everyk.sweep(X, y, k=3, scale="minmax", copies="vote")
    monkeypatch.setattr("everyk.data.features.SURVEYED_CELLS", 1)
    passes = spy(monkeypatch, duplicates, "_hash_and_extend")
    found = everyk.sweep(X, y, k=3, scale="minmax", copies="vote")
    assert len(passes) == (1 if change == "none" else 2)
    assert found.equals(expected)
    assert found.input_hash == expected.input_hash
