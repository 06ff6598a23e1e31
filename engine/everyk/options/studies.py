"""The registry of studies, each with the settings that decide its result. A store keeps those as one JSON string."""

import re
from collections.abc import Iterable
from dataclasses import dataclass
from typing import Annotated, Any, ClassVar, Literal, Self

from pydantic import AfterValidator, BeforeValidator, Field, PlainSerializer, model_validator

from everyk.options import choices
from everyk.options.base import Options, items, listed, one_of
from everyk.options.own_rules import named_rule, named_rules
from everyk.options.weights import Weights

MOST_K = 10_000
"""The longest k list."""


def k_list(value: Any) -> tuple[int, ...]:
    """Sorted values of k from whole numbers, or from text such as `1,3,5`, `1-51` or `1-51:2`."""
    parts = value.split(",") if isinstance(value, str) else items(value)
    found: set[int] = set()
    for part in parts:
        match = re.fullmatch(
            r"(\d{1,9})(?:-(\d{1,9})(?::(\d{1,9}))?)?", re.sub(r"\s*([-:])\s*", r"\1", str(part).strip())
        )
        first, last, step = (int(match[1]), int(match[2] or match[1]), int(match[3] or 1)) if match else (0, 0, 0)
        if not 1 <= first <= last or step < 1:
            raise ValueError(
                f"{str(part)!r} is not a k or a range of k. Write whole numbers from 1: 1,3,5 or 1-51 or 1-51:2."
            )
        found.update(range(first, last + 1, step)[: MOST_K + 1])
        if len(found) > MOST_K:
            raise ValueError(f"the list has more than {MOST_K:,} values. Take steps, as in 1-100000:100.")
    return tuple(sorted(_some(found)))


def _shots(value: Any) -> tuple[int, ...]:
    try:
        return k_list(value)
    except ValueError:
        raise ValueError(f"{value!r} is not understood. Write whole numbers from 1, as in 1,5,10.") from None


def _some(values: Any) -> Any:
    if not values:
        raise ValueError("the list is empty. Give at least one value.")
    return values


def _names(known: Iterable[str]) -> tuple[Any, ...]:
    check = one_of(known).func
    return (BeforeValidator(lambda value: [check(name) for name in listed(value)]), AfterValidator(_some))  # type: ignore[call-arg]


def _written(pattern: str, example: str) -> BeforeValidator:
    """Accept a count or a word that matches `pattern`, and keep it as text."""

    def check(value: Any) -> str:
        text = str(value).replace(" ", "")
        if not re.fullmatch(rf"[1-9]\d{{0,9}}|{pattern}", text):
            raise ValueError(f"{value!r} is not understood. Write {example}.")
        return text

    return BeforeValidator(check)


def _words(value: Any) -> list[str]:
    return list(_some(listed([str(item) for item in listed(value)])))


def _k_words(value: Any) -> list[str]:
    """Words, with each range of k written out."""
    return _words([k for word in _words(value) for k in (k_list(word) if "-" in word else [word])])


def _among(table: Iterable[str]) -> str:
    return ", ".join(f"`{name}`" for name in table)


_WEIGHTED_METRICS = ("euclidean", "manhattan", "cosine", "gower", "chebyshev", "minkowski", "correlation")
MetricName = Annotated[
    str,
    one_of([*choices.METRICS, *choices.METRIC_SYNONYMS]),
    AfterValidator(lambda name: choices.METRIC_SYNONYMS.get(name, name)),
]
KList = Annotated[tuple[int, ...], BeforeValidator(k_list)]
Score = Annotated[str, one_of(choices.SCORES), BeforeValidator(choices.score_named)]
RuleName = Annotated[Any, PlainSerializer(str)]
"""Text, which pydantic must leave as it is, since an `OwnRule` carries a function."""
Size = Annotated[str, _written(r"(\d+\.?\d*|\.\d+)%", "a count of rows or a percentage, such as 25 or 10%")]
FeatureCount = Annotated[str, _written("all|half", "all, half or a count of columns")]
KChoice = Annotated[str, _written("sqrt", "sqrt or a whole number")]


@dataclass(frozen=True)
class OwnTable:
    """A table of one study, for `everyk table`, jobs and reports."""

    name: str
    module: str
    """The file in `tables/` whose function of that name makes it, and in `tables/layouts/` whose lays it out."""
    meaning: str
    main: bool = False
    """Whether a job prints it, besides writing its files."""
    shown: int | None = None
    """Lay out only so many rows of each run. CSV has them all."""


@dataclass(frozen=True)
class StudyEntry:
    """What the commands, job files, reports and the manual know of a study, besides its options."""

    module: str
    """Its Python function, and its files in `studies/`, `variables/`, `tables/summaries/` and `report/chapters/`."""
    study: str
    """The class in the first of these, which takes a `StudyData` and the settings."""
    noun: str
    """What a report calls one run."""
    help: str
    """Of its command. The first paragraph also describes it in the manual."""
    target: Literal["classes", "classes or numbers", "none"] = "classes"
    """What it needs to know of each row besides the features: a key of `datasets.targets.TARGETS`."""
    second_input: Literal["test", "queries"] | None = None
    """The option that gives it a second set of rows."""
    graph_study: str | None = None
    """The class that takes a `GraphData` and the settings, if a neighbour graph can stand in for the rows."""
    regression: str | None = None
    """What takes the place of `module` and `noun` in summaries and reports, if the target is a number."""
    honours: tuple[Literal["time", "fold_column"], ...] = ()
    """The ways of evaluating that it takes. It is refused the others."""
    tables: tuple[OwnTable, ...] = ()
    candidates: str | None = None
    """The function, as `module:name` in `tables/`, that yields a run's `Candidates`. A `Scored` study needs one."""


class StudyOptions(Options):
    """What all studies share: the distance."""

    kind: ClassVar[str]
    entry: ClassVar[StudyEntry]

    metric: MetricName = Field("euclidean", description=f"The distance: {_among(choices.METRICS)}.")
    p: float = Field(2.0, gt=0, description="The power of `minkowski`.")
    scale: Annotated[str, one_of(choices.SCALES)] = Field(
        "auto", description=f"Scaling of numeric columns: {_among(choices.SCALES)}."
    )
    weights: Weights = Field(
        None,
        description="What multiplies each column's scaled differences, as in age=2,height=0.5. A column that is not "
        "named has the weight of `*`, or else 1.",
    )
    missing: Annotated[str, one_of(choices.MISSING)] = Field(
        "impute", description=f"Missing values: {_among(choices.MISSING)}."
    )
    empty_rows: Annotated[str, one_of(choices.EMPTY_ROWS)] = Field(
        "refuse",
        description="Rows of zeros under `cosine`, and constant rows under `correlation`: `refuse` them, or `keep` "
        "them 1 away from all.",
    )


class Classifying(StudyOptions):
    """What the studies of classes share: ties in distance, and the seed."""

    ties: Annotated[str, one_of(choices.TIES)] = Field(
        "share", description=f"Rows as far as the k-th: {_among(choices.TIES)}."
    )
    seed: int = Field(0, ge=0, lt=2**63, description="Seeds the folds, the draws and random tie-breaks.")


class Scored(Options):
    """How tables judge a result."""

    score: Score = Field(
        "accuracy",
        description=f"What tables and advice go by: {_among(choices.SCORES)}, or scikit-learn's name for one. "
        "By default `accuracy`, or in regression `rmse`.",
    )
    positive: Annotated[str, BeforeValidator(str)] | None = Field(
        None, description="The positive class of `f1` and `ap`. By default the rarer of the two in training."
    )


class Voting(Classifying):
    """How neighbours vote."""

    vote_ties: Annotated[str, one_of(choices.VOTE_TIES)] = Field(
        "nearest", description=f"Classes with equal scores: {_among(choices.VOTE_TIES)}."
    )
    class_weight: Annotated[str, one_of(choices.CLASS_WEIGHTS)] = Field(
        "none", description="`balanced` lets a rare class win; `none` counts all votes alike."
    )
    temperature: float = Field(0.07, gt=0, description="The temperature of the rule `softmax`.")
    threshold: float = Field(0.5, ge=0, lt=1, description="The share that the rule `threshold` must pass.")

    def class_weights(self, sizes: list[int]) -> list[float]:
        """What each class's votes are multiplied by, given its number of training rows."""
        rows = sum(sizes)
        return [rows / max(size, 1) if self.class_weight == "balanced" else 1.0 for size in sizes]


class Prediction(Scored, Voting):
    """One k and one rule, for rows that have no label."""

    k: int | None = Field(None, ge=1, description="The number of neighbours. By default the sweep's recommendation.")
    rule: Annotated[RuleName, BeforeValidator(named_rule)] | None = Field(
        None, description="The voting rule. By default the sweep's recommendation, or `majority` with `k` alone."
    )


class Assurance(Options):
    """What predictions say of how far to trust them."""

    calibrate: bool = Field(
        False, description="Turn the shares of the vote into probabilities, by leave-one-out on the training rows."
    )
    coverage: float | None = Field(
        None,
        gt=0,
        lt=1,
        description="Give each row a set of classes or an interval, which is right for this share of rows, as in 0.9.",
    )
    novelty: bool = Field(
        False,
        description="Give the share of training rows that lie nearer to their own neighbours. "
        "`calibrate` and `coverage` give it too.",
    )
    top: int | None = Field(None, ge=1, description="List only so many classes for each row: its likeliest.")

    @property
    def needs_record(self) -> bool:
        """Whether the training rows must be predicted too."""
        return self.calibrate or self.novelty or self.coverage is not None


class Sweep(Scored, Voting):
    """Every k under every rule, by leave-one-out, folds, time or a test set."""

    kind = "sweep"
    entry = StudyEntry(
        module="sweep",
        study="SweepStudy",
        candidates="candidates:of_sweep",
        noun="sweep",
        help="Try every k under every voting rule, and recommend one.\n\n"
        "A list given to --metric or --scale ranks each combination, and --out is then a folder of stores.\n\n"
        "DATA may be a store of `everyk neighbours`, whose neighbours then vote without a search. Give the classes "
        "with --labels, and those of its queries with --test-labels.",
        second_input="test",
        graph_study="GraphSweepStudy",
        target="classes or numbers",
        regression="regression",
        honours=("time", "fold_column"),
        tables=(
            OwnTable("scorecard", "every_score", "every score at the recommended k and rule", main=True),
            OwnTable("shots", "few_shots", "the score from a few training rows of each class", main=True),
        ),
    )

    k: KList | None = Field(
        None, description="Values of k, as in 1,3,5 or 1-51 or 1-51:2. By default 1-51, as far as the rows allow."
    )
    rules: Annotated[tuple[RuleName, ...], BeforeValidator(named_rules)] = Field(
        ("majority", "inverse"),
        description=f"Voting rules: {_among(choices.RULES)}. In Python also functions from distances to weights.",
    )
    folds: int | None = Field(None, ge=2, description="Use this many stratified folds in place of leave-one-out.")
    shots: Annotated[tuple[int, ...], BeforeValidator(_shots)] | None = Field(
        None, description="Also test on so many training rows of each class, drawn at random, as in 1,5,10."
    )
    repeats: int | None = Field(None, ge=1, description="Draws for each number of shots. By default 10.")

    @model_validator(mode="after")
    def _repeats_draws(self) -> Self:
        if self.repeats and not self.shots:
            raise ValueError("A sweep repeats only its draws of a few rows. Give --shots, or leave --repeats out.")
        return self


class ClassWeighted(Sweep):
    """A sweep by `EveryKClassifier`, whose users may weigh each class themselves."""

    by_class: tuple[float, ...]

    def __setstate__(self, state: dict[Any, Any]) -> None:
        if "by_class" not in (fields := state["__dict__"]):  # In 1.0.0 it was called `weights`.
            fields["by_class"] = fields.pop("weights")
        super().__setstate__(state)

    def class_weights(self, sizes: list[int]) -> list[float]:
        return [own * usual for own, usual in zip(self.by_class, super().class_weights(sizes), strict=True)]


class Bag(Scored, Classifying):
    """Replicas of a training set, fused by several rules."""

    kind = "bag"
    entry = StudyEntry(
        module="bag",
        honours=("fold_column",),
        study="BagStudy",
        candidates="candidates:of_bag",
        noun="bagging run",
        help="Compare the single classifier with bagged ones, under each fusion rule.",
        second_input="test",
    )

    sizes: Annotated[tuple[Size, ...], BeforeValidator(_words)] | None = Field(
        None,
        description="Training sizes, as counts or percentages. "
        "By default 50%, or all training rows with a test set or folds.",
    )
    repeats: int | None = Field(
        None, ge=1, le=100_000, description="Trials for each size. By default 10, or 1 with a test set or folds."
    )
    replicas: int = Field(25, ge=1, le=100_000, description="Replicas in each trial.")
    features: Annotated[tuple[FeatureCount, ...], BeforeValidator(_words)] = Field(
        ("all",), description="Columns drawn for each trial: `all`, `half` or counts."
    )
    k: Annotated[tuple[KChoice, ...], BeforeValidator(_k_words)] = Field(
        ("sqrt",), description="Values of k, as in 1,3,5 or 1-9:2, or `sqrt` for the root of the training size."
    )
    rules: Annotated[tuple[str, ...], *_names(choices.FUSIONS)] = Field(
        tuple(choices.FUSIONS)[:-1],
        description=f"Fusion rules: {_among(choices.FUSIONS)}. `single` is always included.",
    )
    vote_ties: Annotated[str, one_of(("random", "first", "abstain"))] = Field(
        "random", description="Classes with equal scores: `random`, `first`, `abstain`."
    )
    floor: float | None = Field(
        None, gt=0, lt=1, description="The least estimate under `mproduct`. By default half a vote, 1/(2k)."
    )
    folds: int | None = Field(None, ge=2, description="Test on this many stratified folds, one trial each.")
    test_size: int | None = Field(None, ge=1, description="Test each trial on at most this many rows, drawn at random.")
    draw: Size = Field("100%", description="Rows in a replica: a count, or a percentage of the training size.")
    replace: bool = Field(True, description="Draw a replica's rows with replacement.")
    stratify: bool = Field(False, description="Give each replica the training set's class proportions.")
    keep: int | None = Field(
        None, ge=1, description="Fuse only this many replicas: those with the best out-of-bag accuracy."
    )
    subspace: FeatureCount = Field("all", description="Columns drawn for each replica: `all`, `half` or a count.")

    @model_validator(mode="after")
    def _agree(self) -> Self:
        if self.keep and self.keep > self.replicas:
            raise ValueError(
                f"keep={self.keep} is more than the {self.replicas} replicas. Lower keep or raise replicas."
            )
        if "exact" in self.rules and (self.ties == "all" or self.stratify or self.keep or self.subspace != "all"):
            raise ValueError(
                "The rule `exact` has no closed form with ties=all, stratify, keep or subspace. "
                "Use `sum` with many replicas."
            )
        return self


class LocalK(Voting):
    """Predictors of k per example, tested on stratified folds."""

    kind = "local-k"
    entry = StudyEntry(
        module="local_k",
        honours=("fold_column",),
        study="LocalKStudy",
        candidates="candidates:of_local_k",
        noun="local-k run",
        help="Test whether k can be predicted for each example.",
    )

    k: KList | None = Field(
        None, description="Values of k to choose from. By default 1-51:2, as far as the rows allow."
    )
    rule: Annotated[str, one_of(choices.RULES)] = Field(
        "majority", description=f"The voting rule: {_among(choices.RULES)}."
    )
    predictors: Annotated[tuple[str, ...], *_names(choices.PREDICTORS)] = Field(
        tuple(choices.PREDICTORS)[:-1],
        description=f"Predictors: {_among(choices.PREDICTORS)}. "
        "By default all but `genetic`; `fixed` and `oracle` are always included.",
    )
    protocol: Annotated[str, one_of(choices.PROTOCOLS)] = Field(
        "nested", description="`nested` is fair; `lookup` is the 2003 paper's, and leaks held-out labels."
    )
    folds: int = Field(10, ge=2, description="Stratified folds.")
    repeats: int = Field(1, ge=1, le=1000, description="Times to repeat the study, each on new folds.")


class Tune(Scored, Voting):
    """A search of scales, metrics, weights of the columns, k and rules, judged on outer folds."""

    kind = "tune"
    entry = StudyEntry(
        module="tune",
        study="TuneStudy",
        noun="tuning",
        help="Search scales, metrics, weights of the columns, k and rules, and estimate how well the result does.\n\n"
        "The whole search is repeated without each fold, so the estimate is nested. A linear model and a forest are "
        "tested on the same folds. --metric or --scale fixes that choice, and weights are learnt from --weights on. "
        "`everyk predict --from` takes the store.",
        target="classes or numbers",
        honours=("time", "fold_column"),
        candidates="tuned:of_tune",
        tables=(
            OwnTable("tuning", "tuned", "the tuned kNN beside the default, a linear model and a forest", main=True),
            OwnTable("spaces", "tuned", "every space that a tuning tried, best first, as options to paste"),
            OwnTable("features", "tuned", "what each column adds or costs against using all of them", main=True),
        ),
    )

    scales: Annotated[tuple[str, ...], *_names(tuple(choices.SCALES)[1:])] | None = Field(
        None, description="Scales to try. By default minmax, rank and standard, and for plain arrays also none."
    )
    metrics: Annotated[tuple[str, ...], *_names(_WEIGHTED_METRICS)] | None = Field(
        None, description="Metrics to try. By default euclidean and manhattan, and for wide arrays also cosine."
    )
    k: KList | None = Field(
        None, description="Values of k to try. By default eleven from 1 to 56, as far as the rows allow."
    )
    rules: Annotated[tuple[str, ...], *_names([rule for rule in choices.RULES if rule != "threshold"])] = Field(
        ("majority", "inverse", "inverse-square", "triangular"), description="Voting rules to try: any but `threshold`."
    )
    blend: int = Field(
        12, ge=1, le=100, description="The most spaces whose votes are averaged. 1 keeps only the winner."
    )
    folds: int = Field(5, ge=2, description="Outer folds: stratified ones, or with `time` successive periods.")
    peers: Annotated[tuple[str, ...], *_names([*choices.PEERS, "none"])] = Field(
        tuple(choices.PEERS), description=f"Other models to test on those folds: {_among(choices.PEERS)}, or `none`."
    )
    leave_out: Annotated[tuple[str, ...], BeforeValidator(_words)] = Field(
        ("auto",),
        description="Columns to do without, one at a time, for the table `features`: their names, `all` or `none`. "
        "By default all, unless that would take long.",
    )
    class_weight: Annotated[str, one_of(choices.CLASS_WEIGHTS)] | None = Field(  # type: ignore[assignment]
        None,
        description="`balanced` makes all classes count alike, in the votes and in the search; `none` does not. "
        "By default `balanced` if the score is `balanced` or an F1.",
    )

    @property
    def balances(self) -> bool:
        """Whether all classes count alike."""
        return self.class_weight == "balanced" if self.class_weight else self.score in ("balanced", "f1", "macro-f1")


class Nearest(StudyOptions):
    """Each row's nearest rows, without labels."""

    kind = "neighbours"
    entry = StudyEntry(
        module="neighbours",
        study="NeighboursStudy",
        noun="neighbour graph",
        help="Find the exact nearest neighbours of each row, or of each query. No labels are needed.\n\n"
        "A column named by --target, or else one called class, label or target, is left out of the distance. "
        "`everyk sweep` takes the store in place of the data.",
        target="none",
        second_input="queries",
    )

    k: int | None = Field(
        None, ge=1, description="The neighbours to find for each row. By default 51, as far as the rows allow."
    )


class Value(StudyOptions):
    """The Shapley value of each training row, and the removal of the lowest."""

    kind = "value"
    entry = StudyEntry(
        module="value",
        study="ValueStudy",
        noun="valuation",
        help="Give each training row its exact Shapley value, and test whether removing the lowest helps.\n\n"
        "The values are set by the rows of --test, or else by leave-one-out. `everyk keep` lists the rows to keep.",
        second_input="test",
        tables=(
            OwnTable(
                "values", "valuations", "the training rows of lowest Shapley value; as CSV, all of them", shown=10
            ),
            OwnTable("class-values", "valuations", "the Shapley values of each class", main=True),
            OwnTable("removal", "valuations", "held-out accuracy as the rows of lowest value are removed", main=True),
        ),
    )

    k: KList | None = Field(
        None, description="Values of k, as in 5 or 1,3,5 or 1-15:2. By default 5, as far as the rows allow."
    )
    depth: int | None = Field(
        None, ge=1, description="Rank only this many rows for each example, which keeps each value within 1/depth."
    )
    folds: int = Field(5, ge=0, le=100, description="Folds of the examples that judge removal; 0 leaves that out.")
    seed: int = Field(0, ge=0, lt=2**63, description="Seeds those folds and the random removal, but no value.")

    @model_validator(mode="after")
    def _several_folds(self) -> Self:
        if self.folds == 1:
            raise ValueError("folds=1 would leave no example to set the values. Give 2 or more, or 0.")
        return self


STUDIES: dict[str, type[StudyOptions]] = {study.kind: study for study in (Sweep, Tune, LocalK, Bag, Nearest, Value)}
"""By the name of the command, which is also a job's `kind`. A report has its chapters in this order."""
