from xml.etree import ElementTree

import matplotlib
import numpy as np
import pytest
from matplotlib.backend_bases import FigureCanvasBase

import everyk
from everyk import EverykError, report, tables
from everyk.scoring import runs
from everyk.studies.sweep import figures


def legend_of(figure):
    return [text.get_text() for text in figure.legends[0].get_texts()]


def test_the_curve_shows_the_scores_the_band_and_both_bounds(glass):
    (axes,) = report.score_curve(glass).axes
    majority, inverse, best, bound, shuffled = axes.lines
    accuracy, advice = glass.correct.mean("example"), tables.recommend(glass)
    np.testing.assert_allclose(majority.get_ydata(), accuracy.sel(rule="majority"))
    np.testing.assert_allclose(inverse.get_ydata(), accuracy.sel(rule="inverse"))
    assert best.get_xydata().tolist() == [[advice.k, advice.value]]
    assert bound.get_ydata()[0] == pytest.approx(glass.correct.sel(rule=advice.rule).any("k").mean())
    luck = tables.bound(glass).set_index(["rule", "k_max"]).loc[(advice.rule, 51), "shuffled"]
    assert shuffled.get_ydata()[0] == 1 - luck
    band = tables.accuracy(glass).query("rule == @advice.rule")
    assert axes.collections[0].get_paths()[0].vertices[:, 1].max() == band["high"].max()


def test_the_overview_draws_the_interval_that_the_recommendation_prints(glass):
    (segment,) = report.score_overview(glass).axes[0].collections[0].get_segments()
    advice = tables.recommend(glass)
    assert advice.honest < advice.value
    assert segment[:, 0].tolist() == [advice.low, advice.high]


def test_the_bound_stays_off_the_axis_of_another_score():
    top, bottom = report.score_curve(everyk.sweep("uci:iris", k="1,5", score="balanced")).axes
    assert (top.get_ylabel(), len(top.lines)) == ("balanced accuracy (%)", 3)
    assert (bottom.get_ylabel(), len(bottom.lines)) == ("accuracy (%)", 4)


def test_the_map_holds_each_example_that_some_k_gets_wrong(glass):
    image = report.correctness_map(glass, "majority").axes[0].images[0].get_array().astype(bool)
    correct = glass.correct.sel(rule="majority").values
    assert sorted(image[~image.all(axis=1)].tolist()) == sorted(correct[~correct.all(axis=1)].tolist())
    assert not image[: (~correct.any(axis=1)).sum()].any()
    assert image[-1].all()


def test_the_map_of_many_examples_is_their_mean_whatever_the_blocks(glass, monkeypatch):
    def image():
        return report.correctness_map(glass, "majority").axes[0].images[0].get_array()

    whole = image()
    monkeypatch.setattr(figures, "MAX_MAP_LINES", 10)
    monkeypatch.setattr(runs, "CELLS", 1000)
    line = np.arange(len(whole)) * 10 // len(whole)
    np.testing.assert_allclose(image(), [whole[line == at].mean(axis=0) for at in range(10)])


def test_each_point_is_drawn_as_its_kind_also_in_a_selection(glass):
    part = glass.isel(example=slice(None, None, 3))
    right = part.correct.sel(rule="majority").sum("k").values
    view = glass.projection.sel(sample=part.example).values
    drawn = report.point_map(part, "majority").axes[0].collections
    for points, members in zip(drawn, (right == 51, (right > 0) & (right < 51), right == 0), strict=True):
        np.testing.assert_allclose(points.get_offsets(), view[members])


def test_fusion_curves_are_the_errors_of_the_chosen_trials(bagged):
    figure = report.fusion_curves(bagged, features=2)
    chosen = bagged.isel(trial=bagged.features.values == "2", k_choice=0)
    error = 1 - chosen.correct.where(chosen.tested).mean("example").groupby("train_size").mean()
    assert legend_of(figure) == bagged.rule.values.tolist()
    np.testing.assert_allclose([line.get_ydata() for line in figure.axes[0].lines], error.T, atol=1e-6)


def test_one_training_size_gives_a_row_for_each_rule(bagged):
    (axes,) = report.fusion_curves(bagged.isel(trial=bagged.train_size.values == 15)).axes
    assert [label.get_text() for label in axes.get_yticklabels()] == bagged.rule.values.tolist()


def test_predictors_stand_at_their_difference_from_fixed(local):
    (axes,) = report.predictor_gains(local).axes
    names = [label.get_text().split()[0] for label in axes.get_yticklabels()]
    drawn = {names[int(y)]: x for line in axes.lines[1:] for x, y in line.get_xydata()}
    accuracy = local.correct.mean(["repeat", "example"]).to_series()
    assert drawn == pytest.approx((accuracy - accuracy["fixed"]).drop("fixed").to_dict())


def test_published_cells_are_split_by_agreement(published, bagged):
    assert legend_of(report.published_accuracy(published)) == ["equal as printed: 1", "different: 1"]
    assert report.published_improvement(bagged).axes[0].lines[2].get_xydata().tolist() == [[6, 0.02], [15, 0.02]]


@pytest.mark.filterwarnings("error")
def test_names_stay_text_in_a_saved_figure(awkward, tmp_path):
    report.save(report.point_map(awkward, title="$5 or $6"), tmp_path / "a.svg")
    texts = [text.text for text in ElementTree.parse(tmp_path / "a.svg").iterfind(".//{*}text")]
    assert {"_$x^$ & $\\oops", "猫\\x1b", "$5 or $6, majority"} <= set(texts)


def test_the_callers_settings_neither_apply_nor_change(glass, tmp_path):
    report.save(report.score_curve(glass), tmp_path / "plain.svg")
    with matplotlib.rc_context({"text.usetex": True, "font.size": 30}):
        report.save(report.score_curve(glass), tmp_path / "again.svg")
        assert matplotlib.rcParams["font.size"] == 30
    assert (tmp_path / "plain.svg").read_bytes() == (tmp_path / "again.svg").read_bytes()


def test_a_figure_has_no_backend_even_after_it_is_saved(local, tmp_path):
    report.save(figure := report.predictor_gains(local), tmp_path / "a.png")
    assert (type(figure.canvas), figure.canvas.manager) == (FigureCanvasBase, None)


def test_mistakes_name_their_remedy(glass, bagged, tmp_path):
    for call, message in (
        (lambda: report.score_curve(bagged), "needs the result of sweep, not of bag"),
        (lambda: report.score_curve([glass, glass]), "there are 2. Pass one"),
        (lambda: report.point_map(glass, "invers"), "Did you mean 'inverse'"),
        (lambda: report.fusion_curves(bagged, k=7), "no k=7. Choose from: sqrt"),
        (lambda: report.published_accuracy(glass), "Run the paper's job file"),
        (lambda: report.save(report.score_curve(glass), tmp_path / "a.gif"), "End it with .svg or .png"),
        (lambda: report.render([]), "There are no results"),
        (lambda: report.render("glass.zarr"), "not an everyk result"),
    ):
        with pytest.raises(EverykError, match=message):
            call()
