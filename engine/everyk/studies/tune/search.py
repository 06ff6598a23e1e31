"""The search of a tuning on one set of training rows: those outside an outer fold, or all."""

from dataclasses import dataclass, replace
from functools import partial

import numpy as np

from everyk.arrays import Array
from everyk.errors import EverykError
from everyk.metrics.fitted import FittedMetric
from everyk.metrics.fitting import MetricOptions
from everyk.studies.tune.blends import blend_size, rank_candidates
from everyk.studies.tune.folds import INNER, UNUSED, Split, fewest_voters, splits_of
from everyk.studies.tune.labelled_rows import LabelledRows, joined, under
from everyk.studies.tune.spaces import Space
from everyk.studies.tune.weightings import candidate_weights, fit_diagonal_nca, mutual_information, weighting_names
from everyk.voting.voters import Voters

SAMPLE, SAMPLE_VALUES = 8000, 1 << 22
"""The first round sees at most so many rows, and on wide data fewer."""
ASKED, ASKED_AGAIN = 2000, 8000
"""The rows by whose errors the first round judges, and the second. Up to the first number there is only one round."""
SURVIVORS = 16
"""The spaces of the second round, unless the blend may be larger."""
DESCENT_ROWS, DESCENT_DEPTH = 600, 64
DEFAULT_K, DEFAULT_RULES = 51, ("majority", "inverse")

Arrays = dict[str, Array]


def sample_size(columns: int) -> int:
    return min(SAMPLE, max(ASKED, SAMPLE_VALUES // columns))


@dataclass(frozen=True)
class Search:
    """Each method is a step. Trials are arrays by space: `space`, `weights`, `k`, `rule`, and the rows' `errors`."""

    rows: LabelledRows
    folds: str
    """The vector of its inner folds."""
    options: MetricOptions
    """The user's own."""
    spaces: tuple[Space, ...]
    k: tuple[int, ...]
    rules: tuple[str, ...]
    blend: int

    @property
    def inner(self) -> Array:
        return self.rows.inputs.vector(self.folds)

    @property
    def training(self) -> Array:
        return np.flatnonzero(self.inner != UNUSED)

    @property
    def given(self) -> Array:
        return np.array(self.options.weights or np.ones(self.options.n_columns))

    def metric(self, space: Space | None) -> FittedMetric:
        """Without weights, fitted to all its training rows. None stands for the user's own."""
        options = self._options(space)
        key = ("tuned metric", self.folds, options)
        return self.rows.inputs.keep(key, partial(self.rows.fit, options, self.training), self.metric_bytes(space))

    def metric_bytes(self, space: Space | None) -> int:
        return self.options.n_columns * (16_500 if self._options(space).scale == "rank" else 64)

    def inform(self, missing: str) -> Arrays:
        """(inner folds + 1, d) the columns' information without each inner fold, and then on all the rows."""
        rows, _, teaching = self._sample()
        plain = rows.fit(self._options(Space("none", missing, "manhattan", "")), teaching[-1])
        values = plain.transformed(rows.values(teaching[-1]))
        return {
            "information": np.array(
                [mutual_information(values[own], plain.n_numeric, rows.target(own)) for own in teaching]
            )
        }

    def try_spaces(self, scale: str, missing: str, informed: Arrays) -> Arrays:
        """The first round, for the spaces of one scale. A row is judged under weights that did not see its target."""
        rows, inner, teaching = self._sample()
        plain = rows.fit(self._options(Space(scale, missing, "manhattan", "")), teaching[-1])
        learning = zip(teaching, informed["information"], strict=True)
        by_fold = [candidate_weights(self.given, told, partial(_descend, rows, plain, own)) for own, told in learning]
        names = weighting_names(int(np.count_nonzero(self.given)))
        weights = dict(zip(names, np.stack(by_fold, axis=1), strict=True))
        splits, metrics, trials = self._splits(rows, inner, ASKED), {"manhattan": plain}, []
        for at, space in enumerate(self.spaces):
            if (space.scale, space.missing) == (scale, missing):
                if space.metric not in metrics:
                    metrics[space.metric] = rows.fit(self._options(space), teaching[-1])
                trial = self._trial(rows, teaching[-1], splits, at, metrics[space.metric], weights[space.weighting])
                trials.append(trial)
        return _stacked(*trials)

    def rank(self, *trials: Arrays) -> Arrays:
        """The trials, best first."""
        whole = _stacked(*trials)
        whole = {name: values[np.argsort(whole["space"])] for name, values in whole.items()}
        order = rank_candidates(whole["errors"])
        return {name: values[order] for name, values in whole.items()}

    def try_again(self, place: int, ranked: Arrays) -> Arrays:
        """The second round, for one space: more rows are asked about, and all vote."""
        at, splits = int(ranked["space"][place]), self._splits(self.rows, self.inner, ASKED_AGAIN)
        return self._trial(self.rows, self.training, splits, at, self.metric(self.spaces[at]), ranked["weights"][place])

    def choose(self, first: Arrays, *again: Arrays) -> Arrays:
        """For each space: its `place` from 1, `loss`, `k`, `rule`, `weight`, and whether it is `blended`."""
        last = self.rank(*again) if again else first
        dropped = ~np.isin(first["space"], last["space"])
        ranked = {
            name: np.concatenate([last[name], first[name][dropped]]) for name in ("space", "k", "rule", "weights")
        }
        loss = np.concatenate([(last["errors"] ** 2).mean(axis=1), (first["errors"][dropped] ** 2).mean(axis=1)])
        place = np.argsort(ranked["space"])
        return {
            "place": place + 1,
            "blended": place < blend_size(last["errors"], self.blend),
            "dropped": place >= len(last["space"]),
            "loss": loss[place],
            "best_k": ranked["k"][place],
            "best_rule": ranked["rule"][place],
            "weight": ranked["weights"][place, -1],
        }

    def default(self) -> Arrays:
        """The `k` and `rule` that a sweep would find best under the user's own options."""
        rows, (splits, most) = self.rows, self._splits(self.rows, self.inner, ASKED_AGAIN)
        k, asked = tuple(range(1, min(most, DEFAULT_K) + 1)), np.concatenate([split.asked for split in splits])
        metric = under(self.metric(None), self.given)
        voters = joined([rows.voters(metric, split.reference, split.asked, k[-1], DEFAULT_RULES) for split in splits])
        if rows.is_regression:
            loss = _errors(rows, self.training, asked, voters, k, DEFAULT_RULES) ** 2
        else:
            wrong = rows.vote(voters, k, DEFAULT_RULES, self.training, asked).predicted != rows.label[asked, None, None]
            loss = wrong * rows.worth(self.training, asked)[:, None, None]
        at, rule = _least(loss)
        return {"k": np.array(k[at]), "rule": np.array(rule)}

    def _trial(
        self,
        rows: LabelledRows,
        training: Array,
        folds: tuple[list[Split], int],
        space: int,
        metric: FittedMetric,
        weights: Array,
    ) -> Arrays:
        splits, most = folds
        k, asked = tuple(k for k in self.k if k <= most) or (most,), np.concatenate([split.asked for split in splits])
        voters = [
            rows.voters(under(metric, weights[split.number]), split.reference, split.asked, k[-1], self.rules)
            for split in splits
        ]
        errors = _errors(rows, training, asked, joined(voters), k, self.rules)
        at, rule = _least(errors**2)
        trial = {"space": space, "weights": weights, "k": k[at], "rule": rule, "errors": errors[:, at, rule]}
        return {name: np.array([value]) for name, value in trial.items()}

    def _options(self, space: Space | None) -> MetricOptions:
        """A column that is left out may leave a row of zeros, so those are kept."""
        options = replace(self.options, weights=None, keeps_empty=True)
        return (
            options
            if space is None
            else replace(options, metric=space.metric, scale=space.scale, missing=space.missing)
        )

    def _sample(self) -> tuple[LabelledRows, Array, list[Array]]:
        """The rows of the first round, their inner folds, and those that teach without each fold and then in all."""
        sampled = self.drawn(self.training, sample_size(self.options.n_columns))
        rows, inner, every = self.rows.loaded(sampled), self.inner[sampled], np.arange(len(sampled))
        teaching = {split.number: split.teaching for split, _ in splits_of(inner, rows.unit)}
        return rows, inner, [teaching.get(number, every) for number in range(INNER + 1)]

    def _splits(self, rows: LabelledRows, inner: Array, asked: int) -> tuple[list[Split], int]:
        """With at most so many rows asked about in all; and the largest k that every one of them allows."""
        if not (found := list(splits_of(inner, rows.unit))):
            raise EverykError("Nearly all rows have one group or one time, so a sample of them cannot be tuned.")
        splits, voters = zip(*found, strict=True)
        some = self.drawn(np.sort(np.concatenate([split.asked for split in splits])), asked)
        narrowed = (split._replace(asked=some[inner[some] == split.number]) for split in splits)
        return [split for split in narrowed if len(split.asked)], min(voters)

    def drawn(self, rows: Array, most: int) -> Array:
        """At most so many of `rows`, still rising."""
        rng = np.random.default_rng([self.rows.voting.seed, most])
        return rows if len(rows) <= most else np.sort(rng.choice(rows, most, replace=False))


def _errors(
    rows: LabelledRows, training: Array, asked: Array, voters: Voters, k: tuple[int, ...], rules: tuple[str, ...]
) -> Array:
    """(m, k, rule) the share of the vote that missed the row's class, or the residual in standard deviations.

    Either is linear in the answer, so a blend's error is the mean of its members' errors.
    """
    if rows.is_regression:
        residual = rows.estimate(voters, k, rules) - rows.target(asked)[:, None, None]
        return np.asarray(residual / (rows.target(training).std() or 1))
    missed = 1 - rows.vote(voters, k, rules, training, asked).support
    return np.asarray(missed * np.sqrt(rows.worth(training, asked))[:, None, None])


def _least(loss: Array) -> tuple[int, int]:
    """The positions of the k and the rule with the least mean `loss`, (m, k, rule). Of equals, the first."""
    return divmod(int(loss.mean(axis=0).round(12).argmin()), int(loss.shape[2]))


def _descend(
    rows: LabelledRows, metric: FittedMetric, teaching: Array, start: Array, rounds: tuple[int, ...]
) -> list[Array]:
    """Weights that are learnt from the `teaching` rows' neighbours under the weights `start`."""
    asked, columns = teaching[:: -(-len(teaching) // DESCENT_ROWS)], np.flatnonzero(start)
    if not (depth := min(DESCENT_DEPTH, fewest_voters(teaching, asked, rows.unit))):
        return [start] * len(rounds)
    near = teaching[rows.search(under(metric, start), teaching, asked, depth).row]
    narrow = metric.narrowed(columns)
    values, p = narrow.transformed(rows.inputs.matrix("train")[:]).astype(np.float64), narrow.n_numeric
    values[:, :p] = (values[:, :p] - narrow.centre) * narrow.weight
    values = (values / max(1.0, float(np.nanmax(np.abs(values[:, :p]), initial=0)) / 1e15)).astype(np.float32)
    steps = np.abs(values[near] - values[asked, None])
    steps[..., p:] = steps[..., p:] != 0
    steps = np.nan_to_num(steps, copy=False, nan=1) if narrow.gaps else steps
    learnt = np.zeros((len(rounds), len(start)))
    learnt[:, columns] = fit_diagonal_nca(steps, rows.target(asked), rows.target(near), start[columns], rounds)
    return list(learnt)


def _stacked(*trials: Arrays) -> Arrays:
    return {name: np.concatenate([trial[name] for trial in trials]) for name in trials[0]}
