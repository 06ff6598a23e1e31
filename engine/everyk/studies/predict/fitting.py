"""`fit_model`: from training rows and options to a `Model`, for the estimators and the commands alike.

k and the rule come from the user, from an earlier sweep or tuning, or from one that runs here.
"""

import logging
from collections.abc import Callable
from dataclasses import dataclass, field, replace
from typing import NamedTuple

import numpy as np
import xarray as xr

from everyk.arrays import Array
from everyk.data.examples import Examples
from everyk.errors import EverykError, option
from everyk.execution.run import execute
from everyk.execution.schedulers import Progress
from everyk.execution.steps import Study
from everyk.options.choices import RULES, CustomRule
from everyk.options.running import Running
from everyk.schema import kind_of
from everyk.scoring.candidates import main_candidates
from everyk.scoring.recommendation import choose_best
from everyk.scoring.runs import Run, as_runs
from everyk.scoring.scores import SCORES
from everyk.studies.base.copies import keep_copies_apart
from everyk.studies.base.data import Origin, StudyData
from everyk.studies.base.given_graph import GraphData
from everyk.studies.predict import Assurance, Prediction
from everyk.studies.predict.earlier_runs import check_roles, repeat_run, what_changed
from everyk.studies.predict.graphs import graph_data, is_graph
from everyk.studies.predict.model import Member, Model
from everyk.studies.predict.scales import scale_trials
from everyk.studies.predict.targets import TargetsSweep, require_one_target, sweep_of_each
from everyk.studies.predict.uncertainty import HELD_OUT_OPTIONS, check_assurance, with_uncertainty
from everyk.studies.sweep import ClassWeighted, Sweep
from everyk.studies.sweep.steps import SweepStudy
from everyk.studies.tune import Tune
from everyk.studies.tune.steps import TuneStudy
from everyk.studies.tune.tables import blend_members
from everyk.voting.counts import copies_of

log = logging.getLogger("everyk")

_BEYOND_A_SWEEP = f"tune, from_, {HELD_OUT_OPTIONS}"


@dataclass(frozen=True)
class Fitting:
    """How a model is to be fitted."""

    settings: Sweep
    """The options of the distance and the vote. Without a `source`, its `k` and `rules` are the ones to choose from."""
    running: Running
    wanted: Assurance = field(default_factory=lambda: Assurance.parse({}))
    source: xr.Dataset | None = None
    """An earlier sweep or tuning, whose choice is taken. It is run again if the rows have changed."""
    asked: Prediction = field(default_factory=lambda: Prediction.parse({}))
    """The options that the user gave beside the `source`, which win over its choice."""
    check: Callable[[list[Sweep]], None] = lambda members: None
    """Refuses the options that the members cannot use. Without a `source` it is called before any search."""
    tunes: bool = False
    """Whether a tuning chooses, and not a sweep. It searches whatever the settings leave at its default."""
    tries_scales: bool = False
    """Whether the numbers decide what `scale=auto` is. Otherwise the form of the input does, as in a study."""
    progress: Progress | None = None

    @property
    def is_settled(self) -> bool:
        """Whether the settings name one k and one rule, so that there is nothing to choose."""
        return len(self.settings.k or ()) == len(self.settings.rules) == 1

    @property
    def only_sweeps(self) -> bool:
        """Whether no more is needed than, at most, a sweep of its own."""
        return not (self.tunes or self.source is not None or self.wanted.needs_calibration_set)

    def run(self, study: Study) -> xr.Dataset:
        return execute([(study, None)], self.running, self.progress)[0]


def fit_model(train: Examples, fitting: Fitting, data: StudyData | None = None) -> tuple[Model, xr.Dataset | None]:
    """Return a model of the rows, and the sweep or tuning that chose its settings, if one did.

    `data` is the same rows under the same settings, if the caller has profiled them already. Its test set is then the
    batch to be answered, and training rows that are later than that do not calibrate.

    The rows' groups, folds and times decide who votes in a choice or a calibration. A dry run makes neither.
    """
    check_assurance(fitting.wanted, train, fitting.settings.positive)
    voters = len(train) if train.weight is None else copies_of(train.weight).sum()
    if fitting.settings.k == (voters,) and fitting.source is None and not (fitting.is_settled or fitting.tunes):
        log.info("With k equal to the rows, none can be left out to choose a rule, so the first is taken.")
        fitting = replace(fitting, settings=_with_choice(fitting.settings, int(voters), fitting.settings.rules[0]))
    if not fitting.only_sweeps:
        require_one_target(train, f"{_BEYOND_A_SWEEP} take")
    if data is None and is_graph(train, fitting.settings.metric):
        return _fit_to_graph(train, fitting)
    run: xr.Dataset | None
    if fitting.tunes:  # A tuning checks the rows for itself, under options of its own.
        run, members = _tune(train, fitting)
    elif fitting.source is not None:
        data = data or StudyData(train, None, fitting.settings, Origin())
        run, members = _follow(fitting.source, data, fitting)
    else:
        fitting.check([fitting.settings])
        settings = _with_best_scale(train, fitting) if fitting.tries_scales else fitting.settings
        data = data or StudyData(train, None, settings, Origin())
        run, members = _choose(train, data, settings, fitting)
    is_profiled = run is None or kind_of(run) == "sweep"
    model = Model.of(train, members, data if is_profiled else None)
    if fitting.wanted.needs_calibration_set and not fitting.running.dry_run:
        model = with_uncertainty(model, fitting.wanted, fitting.running, fitting.progress, data.test if data else None)
    return model, run


def _fit_to_graph(train: Examples, fitting: Fitting) -> tuple[Model, xr.Dataset | None]:
    """Do as `fit_model` for sparse distances, among whose listed neighbours k and the rule are chosen."""
    if not fitting.only_sweeps:
        raise EverykError(f"{_BEYOND_A_SWEEP} need more than a sparse graph holds. Fit to the rows themselves.")
    member, run = Member.of_graph(train, fitting.settings), None
    if not fitting.is_settled:
        run, best = _sweep(graph_data(train, member.settings), member.settings, fitting)
        member = replace(member, settings=_with_choice(member.settings, best.k, best.rule))
    return Model(train, (member,)), run


def _with_choice(settings: Sweep, k: int, rule: str) -> Sweep:
    own = next((each for each in settings.rules if each == rule), rule)  # A user's own rule carries its function.
    return settings.model_copy(update={"k": (k,), "rules": (rule if isinstance(rule, CustomRule) else own,)})


# Choosing by a sweep or a tuning


class Choice(NamedTuple):
    """The best k and rule of a sweep."""

    k: int
    rule: str
    merit: float
    """Their score, with the sign by which more is better."""


def _best(sweeps: list[xr.Dataset], settings: Sweep) -> Choice:
    """Return the best k and rule, by the mean score of each target's sweep.

    Accuracy counts the user's class weights, or k would be too small for them to act.
    """
    by_class = settings.by_class if isinstance(settings, ClassWeighted) and settings.score == "accuracy" else ()
    runs = as_runs(sweeps, None, settings.score if "score" in settings.model_fields_set else None, settings.positive)
    sign, weighs = SCORES[runs[0].score].scale.sign, len(set(by_class)) > 1

    def merits(sweep: xr.Dataset, run: Run) -> Array:
        if not weighs:
            return sign * main_candidates(run).scores(run.score)
        weight = np.array(by_class)[sweep.label] * np.asarray(sweep.get("sample_weight", 1))
        return np.ravel(np.einsum("e,ekr->kr", weight, sweep.correct.values) / weight.sum())

    if weighs or len(sweeps) > 1:  # A score may be undefined for some target, such as one that has only one class.
        merit, sweep = np.ma.masked_invalid([*map(merits, sweeps, runs)]).mean(axis=0), sweeps[0]
        if merit.count():
            k, rule = divmod(at := merit.round(12).argmax(), sweep.sizes["rule"])
            return Choice(int(sweep.k[k]), str(sweep.rule[rule].item()), float(merit[at]))
    best = choose_best(runs[0])
    return Choice(best.k, best.rule, sign * best.value)


def _sweep(data: StudyData | GraphData, settings: Sweep, fitting: Fitting) -> tuple[xr.Dataset, Choice]:
    keep_copies_apart(data, settings, fitting.running)
    run = fitting.run((SweepStudy if data.train.targets is None else TargetsSweep)(data, settings))
    return run, _best(sweep_of_each(run, data.train), settings)


def _choose(
    train: Examples, data: StudyData, settings: Sweep, fitting: Fitting
) -> tuple[xr.Dataset | None, list[Sweep]]:
    """Return a sweep of the training rows, if there is anything to choose, and the settings of the one member."""
    if fitting.is_settled or fitting.running.dry_run:
        return None, [_with_choice(settings, (settings.k or (1,))[-1], settings.rules[0])]
    if data.test:  # The batch takes no part, and the notes on the training rows have been given.
        data = StudyData(train, None, settings, data.origin, quiet=True)
        data.quiet = False
    run, best = _sweep(data, settings, fitting)
    return run, [_with_choice(settings, best.k, best.rule)]


def _with_best_scale(train: Examples, fitting: Fitting) -> Sweep:
    """Resolve `scale="auto"`, by a sweep under each scale that is worth trying, unless nothing else needs a search."""
    scales, sample = scale_trials(train, fitting.settings)
    trials = [fitting.settings.model_copy(update={"scale": scale}) for scale in scales]
    if len(trials) == 1 or fitting.is_settled:
        return trials[0]

    def merit(trial: Sweep) -> float:
        return _sweep(StudyData(sample, None, trial, Origin(), quiet=True), trial, fitting)[1].merit

    chosen = max(trials, key=merit)
    log.info("Of the scales %s, %s scores best. %s fixes one.", ", ".join(scales), chosen.scale, option("scale"))
    return chosen


def _tune(train: Examples, fitting: Fitting) -> tuple[xr.Dataset, list[Sweep]]:
    settings, defaults = fitting.settings, dict(Sweep.parse({}))
    tuning = Tune.parse({name: value for name, value in settings if value != defaults.get(name)})
    data = StudyData(train, None, tuning, Origin())
    keep_copies_apart(data, tuning, fitting.running)
    if tuning.balances:
        settings = settings.model_copy(update={"class_weight": "balanced"})
    run = fitting.run(TuneStudy(data, tuning, voting=settings))
    return run, _blend(run, settings, Prediction.parse({}))


def _blend(tuning: xr.Dataset, settings: Sweep, asked: Prediction) -> list[Sweep]:
    """Return the settings of each member of a tuning's blend, the winner first. What was `asked` holds for all."""
    chosen = (
        member | {name: getattr(asked, name) for name in member.keys() & asked.model_fields_set}
        for member in blend_members(Run(tuning))
    )
    return [
        settings.model_copy(update={"k": (each.pop("k"),), "rules": (each.pop("rule"),), **each}) for each in chosen
    ]


# Following an earlier run


def _follow(run: xr.Dataset, data: StudyData, fitting: Fitting) -> tuple[xr.Dataset, list[Sweep]]:
    """Return the run, or its repetition on rows that have changed, and the settings of the members that it chose."""
    settings, asked, running = fitting.settings, fitting.asked, fitting.running
    if fitting.wanted.needs_calibration_set:
        check_roles(run, data.train, f"{HELD_OUT_OPTIONS} would be fitted")
    change, is_tuning = what_changed(run, data), kind_of(run) == "tune"
    if change and (is_tuning or not (asked.k and asked.rule)) and not running.dry_run:
        run = fitting.run(repeat_run(run, change, data, settings, asked, running))
    members = _blend(run, settings, asked) if is_tuning else [_recommended(run, settings, asked)]
    fitting.check(members)
    return run, members


def _recommended(sweep: xr.Dataset, settings: Sweep, asked: Prediction) -> Sweep:
    """Take the sweep's best k and rule. If the user gave one of the two, take it with the best other."""
    fixed = {"k": asked.k, "rule": asked.rule}
    narrowed = sweep.sel({dim: [value] for dim, value in fixed.items() if value in sweep.indexes.get(dim, ())})
    best = _best([narrowed], settings)
    k, rule = asked.k or best.k, asked.rule or best.rule
    if not (rule in RULES or isinstance(rule, CustomRule)):
        raise EverykError(
            f"The sweep's best rule, {rule!r}, was a function, and a result does not keep those. "
            f"Pass that function as rule in Python, or choose another {option('rule')}."
        )
    return _with_choice(settings, k, rule)
