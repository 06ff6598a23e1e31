"""A regression's error against k, and its estimates against the truth."""

import numpy as np
from matplotlib.figure import Figure

from everyk.render.canvas import BLUE, GREY, INK, RED, add_legend, new_figure, safe_label, single_run, styled
from everyk.report import frames
from everyk.scoring.runs import Results
from everyk.scoring.scores import SCORES
from everyk.scoring.wording import format_score
from everyk.studies.clean.audit import best_estimates
from everyk.studies.clean.noise import SUSPECT_SCORE, target_noise
from everyk.studies.sweep.figures import curves, k_axis
from everyk.studies.sweep.layouts_advice import baseline_answer

POINTS = 5000
"""Of more examples, an even sample is drawn; and so it is of more suspects."""


@styled()
def error_curve(result: Results, *, title: str | None = None) -> Figure:
    """A regression's score against k under each rule, the best rule's 95% band, and the score of answering the mean.

    Parameters
    ----------
    result : xarray.Dataset
        One result of `sweep`, with numbers for targets.
    title : str, optional
        In place of the usual title.

    Returns
    -------
    matplotlib.figure.Figure
        For `everyk.report.save`.

    Examples
    --------
    >>> import everyk
    >>> figure = everyk.report.error_curve(everyk.sweep("example:penguins", k=[1, 3, 5]))
    """
    run = single_run("sweep", result, "numbers")
    best, score = frames.advice(run), SCORES[run.score]
    figure = new_figure(title or run.dataset, 3.5 + 0.2 * (len(run.rules) // 3))
    axes = figure.subplots()
    entries = curves(axes, run, "error", "value", "low", "high")
    (dot,) = axes.plot(best["k"], best["value"], "o", ms=7, color=INK, mec="white", zorder=5, clip_on=False)
    entries.append((dot, f"best: k={best['k']}, {format_score(best, 'value')}"))
    low, high = axes.dataLim.intervaly
    baseline, text = best["baseline"], f"always {baseline_answer(best)}: {format_score(best, 'baseline')}"
    # A baseline so far off that it would flatten the curves is only named, at that edge.
    if low - (high - low) <= baseline <= high + (high - low):
        entries.append((axes.axhline(baseline, color=GREY, lw=1.2, ls=":"), text))
    else:
        arrow, y, anchor = ("↑", 0.99, "top") if baseline > high else ("↓", 0.01, "bottom")
        axes.margins(y=0.12)
        axes.text(0.99, y, f"{arrow} {text}", transform=axes.transAxes, ha="right", va=anchor, color=GREY, size=9)
    axes.set_ylabel(f"{score.title} of {safe_label(run.result.attrs['target'])}")
    axes.yaxis.grid(True)
    k_axis(axes, run)
    add_legend(figure, entries, 3)
    return figure


@styled()
def estimate_plot(result: Results, rule: str | None = None, *, title: str | None = None) -> Figure:
    """Each example's estimate against its target, at the best k. By default under the recommended rule.

    Parameters
    ----------
    result : xarray.Dataset
        One result of `sweep`, with numbers for targets.
    rule : str, optional
        One of the sweep's rules.
    title : str, optional
        In place of the usual title.

    Returns
    -------
    matplotlib.figure.Figure
        For `everyk.report.save`.

    Examples
    --------
    >>> import everyk
    >>> figure = everyk.report.estimate_plot(everyk.sweep("example:penguins", k=[1, 3, 5]))
    """
    run = single_run("sweep", result, "numbers")
    rule = rule or frames.advice(run)["rule"]
    (k, estimate), truth, is_suspect = (
        best_estimates(run, run.rule_at(rule)),
        run.truth,
        target_noise(run).score > SUSPECT_SCORE,
    )
    figure = new_figure(f"{title or run.dataset}, k={k}, {rule}", 4.6)
    axes, area, entries = figure.subplots(), float(np.clip(6000 / run.examples, 4, 20)), []
    for members, name, look in (
        (np.flatnonzero(~is_suspect), "examples", {"color": BLUE, "alpha": 0.45, "lw": 0, "s": area}),
        (np.flatnonzero(is_suspect), "suspect", {"color": RED, "marker": "x", "lw": 1, "s": area + 6}),
    ):
        if len(members):
            drawn = members[:: -(-len(members) // POINTS)]
            points = axes.scatter(truth[drawn], estimate[drawn], rasterized=True, **look)  # type: ignore[arg-type]
            entries.append((points, f"{len(drawn):,} of " * (len(drawn) < len(members)) + f"{len(members):,} {name}"))
    ends = min(axes.get_xlim()[0], axes.get_ylim()[0]), max(axes.get_xlim()[1], axes.get_ylim()[1])
    (line,) = axes.plot(ends, ends, color=INK, lw=1)
    axes.set(xlim=ends, ylim=ends, xlabel=safe_label(run.result.attrs["target"]), ylabel="estimate")
    axes.grid(True)
    axes.locator_params(nbins=5)
    add_legend(figure, [*entries, (line, "no error")], 3)
    return figure
