"""The lines that `explain` returns: one for each new row and voter."""

import logging
from dataclasses import replace
from typing import Any

import numpy as np
import pandas as pd
import xarray as xr

from everyk.arrays import Array
from everyk.studies.predict.differences import describe_differences
from everyk.studies.predict.predictor import Predictor
from everyk.studies.predict.voter_lists import VoterLists

FURTHER = 1000
"""The most rows beyond the k-th that are listed for one new row because they tie with it."""
log = logging.getLogger("everyk")


def explanation(predictor: Predictor) -> pd.DataFrame:
    """A blend's voters are listed for each `member`, and a row's weights sum to 1 over all of them."""
    frames = [_frame(replace(predictor, members=[member])) for member in predictor.members]
    if len(frames) == 1:
        return frames[0]
    for number, frame in enumerate(frames, 1):
        frame.insert(frame.columns.tolist().index("neighbour"), "member", number)
        frame["weight"] /= len(frames)
    return pd.concat(frames).sort_values("example", kind="stable", ignore_index=True)


def _frame(predictor: Predictor) -> pd.DataFrame:
    data, lines = predictor.data, _lines(predictor)
    train, batch, example, voter = data.train, data.evaluated, lines["at"].to_numpy(), lines["voter"].to_numpy()
    columns: dict[str, Any] = {"example": batch.row[example]}
    columns |= {} if batch.id is None else {"id": batch.id[example]}
    columns["neighbour"] = train.row[voter]
    columns |= {} if train.id is None else {"neighbour_id": train.id[voter]}
    if train.numbers is None:
        columns["label"] = pd.Categorical.from_codes(train.label[voter], train.class_names.tolist())
    else:
        columns["target"] = train.numbers[train.label[voter]]
    columns |= {"distance": lines["voter_distance"].to_numpy(), "weight": lines["weight"].to_numpy()}
    has_columns = data.metric.definition.takes != "distances"
    return pd.DataFrame(columns | ({"differs": describe_differences(data, example, voter)} if has_columns else {}))


def _lines(predictor: Predictor) -> pd.DataFrame:
    """Rows with more than k voters are searched again, deeply enough to name those. Each depth has its own search."""
    (result,), data = predictor.each(VoterLists.of), predictor.data
    k = result.sizes["nth"]
    further = result.voters.values - k
    parts = [_listed(result, np.arange(len(further)), further == 0)]
    for least, most in ((1, 32), (33, np.inf)):
        if len(at := np.flatnonzero((least <= further) & (further <= most))):
            depth = int(min(further[at].max(), FURTHER))
            (deeper,) = predictor.on(data.train, data.evaluated.take(at)).each(
                lambda *given, depth=depth: replace(VoterLists.of(*given), further=depth)
            )
            parts.append(_listed(deeper, at, np.ones(len(at), bool)))
    if cut := np.count_nonzero(further > FURTHER):
        log.warning(
            "For %d rows, over %d further rows tie with the k-th. Only the first are listed, so their weights sum to "
            "less than 1. Under --ties order just k rows vote.",
            *(cut, FURTHER),
        )
    return pd.concat(parts).sort_values("at", kind="stable")


def _listed(result: xr.Dataset, at: Array, chosen: Array) -> pd.DataFrame:
    """The voters of the `chosen` among a result's examples, which lie at the positions `at` in the batch."""
    votes = (result.nth.values <= result.voters.values[:, None]) & chosen[:, None]
    columns = {name: result[name].values[votes] for name in ("voter", "voter_distance", "weight")}
    return pd.DataFrame({"at": at[votes.nonzero()[0]], **columns})
