import re

import numpy as np
import pytest

import everyk
from everyk.render.formats import LONG_TABLE_LINES, render_sheets, split_into_panels
from everyk.render.sheets import Sheet
from everyk.tables.ranking import COMPARISON
from everyk.tables.registry import all_tables


def bold(table, results, **options):
    frame = table.compute(results, **options)
    return frame, re.findall(r"\\textbf\{(.*?)\}", table.text(frame, "latex"))


def test_a_table_has_rules_a_caption_and_true_minus_signs():
    text = render_sheets([Sheet("Gain", [["a-1", "b"], ["x", "-1.5 to -0.5"], ["y", "2e-03"]])], "latex")
    parts = [r"\begin{table}", r"\caption{Gain}", r"\toprule", "a-1", r"\midrule", "$-$1.5 to $-$0.5", "2e-03"]
    assert re.search(".*".join(map(re.escape, [*parts, r"\bottomrule", r"\end{table}"])), text, re.DOTALL)


def test_a_comparison_with_short_names_is_one_tabular(glass):
    runs = {"scale=minmax": glass, "scale=standard": glass.sel(k=[1, 3])}
    assert (
        COMPARISON.text(COMPARISON.compute(runs), "latex").partition(r"\end{table}")[0].count(r"\begin{tabular}") == 1
    )


def test_the_last_column_is_not_left_alone():
    sheet = Sheet("Wide", [["run", *"abcdefg"], ["x", *["1234"] * 7]])
    assert [len(panel) - 1 for panel in split_into_panels(sheet, 3 + 6 * 6)] == [4, 3]


def test_a_long_table_is_no_float():
    text = render_sheets([Sheet("Rows", [["n"], *([str(n)] for n in range(LONG_TABLE_LINES))])], "latex")
    assert r"\begin{longtable}" in text and r"\caption{Rows} \\" in text and r"\begin{table}" not in text


def test_a_users_dashes_and_quotes_form_no_ligatures():
    assert render_sheets([Sheet(notes=("a---b ''c !`",))], "latex") == r"a-{}-{}-b '{}'c !\textasciigrave{}"


@pytest.mark.parametrize(("score", "best", "form"), [("accuracy", max, "{:.2%}"), ("brier", min, "{:.4f}")])
def test_the_best_score_of_a_sweep_is_bold(glass, score, best, form):
    frame, cells = bold(all_tables()["accuracy"], glass, k="1-9", score=score)
    assert set(cells) == {form.format(best(frame["value"])).rstrip("%")}


def test_each_data_set_has_its_winner(glass, swept):
    frame, cells = bold(all_tables()["accuracy"], [each.sel(rule=["inverse"]) for each in (glass, swept)], k="1,5")
    scores = frame.pivot(index="dataset", columns="k", values="value")
    assert cells == [f"{100 * best:.2f}" for best in (*scores.max(axis=1), scores.mean().max())]


def test_the_oracle_and_the_vetoed_share_do_not_compete(predicted_k, bagged):
    frame, cells = bold(all_tables()["local-k"], predicted_k)
    assert set(cells) == {f"{100 * frame['accuracy'][frame['predictor'] != 'oracle'].max():.2f}"}
    frame, cells = bold(all_tables()["fusion"], bagged)
    assert set(cells) == {f"{100 * least:.2f}" for least in frame.groupby(["train_size", "k"])["error"].min()}


def test_the_least_error_wins_a_comparison():
    X = np.random.default_rng(0).normal(size=(60, 2))
    runs = {f"column_{at}": everyk.sweep(X[:, [at]], 10 * X[:, 1], k=3) for at in (0, 1)}
    frame, cells = bold(COMPARISON, runs)
    assert list(frame["run"]) == ["column_1", "column_0"]
    assert [float(cell) for cell in cells] == pytest.approx([frame["value"].min()], rel=1e-3)
