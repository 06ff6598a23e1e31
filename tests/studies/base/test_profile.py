"""The checksum by which a store knows its data."""

import numpy as np

from everyk.data import Examples
from everyk.data.examples import Columns
from everyk.studies.base.profile import Profile

CODES = np.array([0, 1, 1, 0], np.int32)
EXAMPLES = Examples("rows", np.eye(4), Columns(list("abcd"), {}, False), np.arange(4), CODES, np.array([0, 1]), "y")


def checksum(**roles):
    return Profile.of(EXAMPLES.with_roles(**roles), refuses_empty=False).checksum.result()


def test_every_role_counts_by_its_name_and_values_but_not_by_its_order():
    roles = ("group", "id", "time", "fold", "another")
    checksums = {checksum(), *(checksum(**{role: codes}) for role in roles for codes in (CODES, 1 - CODES))}
    assert len(checksums) == 1 + 2 * len(roles)
    assert checksum(time=CODES, another=CODES) == checksum(another=CODES, time=CODES)
