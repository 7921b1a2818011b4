import json

import pytest
from bs4 import BeautifulSoup

from fairseq_mmi_nat.evaluation import Explanation, SweepPoint, evaluate, write_report
from fairseq_mmi_nat.evaluation.report.plot import Axis

MARKUP = '</script><img src=x> <!-- & "{{ 1 + 1 }}"'


def render(path, name, *args, **options):
    evaluation = evaluate({name: [[MARKUP, "a b"]]}, ["a", "a b"], [MARKUP, ""], resamples=10)
    write_report(path / "report.html", evaluation, *args, **options)
    return BeautifulSoup((path / "report.html").read_text(encoding="utf-8"), "html.parser")


def test_text_stays_text_and_nothing_is_fetched(tmp_path):
    sweep = [SweepPoint(MARKUP, 0.5, 1, 2, 0.3, 0)]
    explanations = [Explanation(MARKUP, MARKUP, [MARKUP], [-1.0])]
    page = render(tmp_path, MARKUP, sweep, explanations, title=MARKUP)
    assert not page.select("img, link, [src]") and len(page.select("script")) == 2
    assert page.h1.text == page.select_one(".tokens th[scope=col]").text == MARKUP
    data = json.loads(page.select_one("#data").string)
    assert data["sources"] == [MARKUP, ""]
    assert [s["lines"] for s in data["systems"]] == [[MARKUP, "a b"], ["a", "a b"]]


def test_a_curve_follows_lambda(tmp_path):
    sweep = [SweepPoint("nat", 0.9, 1, 9, 0.4, 0.3), SweepPoint("nat", 0, 2, 8, 0.1, 0)]
    first, second = render(tmp_path, "nat", sweep).svg.select("circle")
    assert float(first["cx"]) < float(second["cx"]) and float(first["cy"]) < float(second["cy"])
    assert (first.get("class"), second.get("class")) == (None, ["hollow"])


def test_the_tuned_point_is_ringed_and_keeps_its_label_in_a_crowd(tmp_path):
    sweep = [SweepPoint("nat", n / 20, 2, 8, 0.2, 0, tuned=n == 9) for n in range(10)]
    plot = render(tmp_path, "nat", [*sweep, SweepPoint("nat", 1, 1, 9, 0.4, 0)]).svg
    [ring], [label] = plot.select(".ring"), plot.select(".tuned")
    point = ring.find_next_sibling("circle")
    assert (ring["cx"], ring["cy"]) == (point["cx"], point["cy"])
    assert label.text == "0.45" and "λ = 0.45 (in use)" in point.text


def test_two_curves_differ_in_colour_among_many_systems(tmp_path):
    evaluation = evaluate({f"s{n}": [["a"]] for n in range(11)}, ["a"], resamples=2)
    write_report(
        tmp_path / "page", evaluation, [SweepPoint(s, 0, 1, 1, 1, 0) for s in ("s0", "s10")]
    )
    page = BeautifulSoup((tmp_path / "page").read_text(encoding="utf-8"), "html.parser")
    first, second = page.svg.select("g")
    assert first["class"] != second["class"]


def test_without_a_sweep_each_system_is_a_point(tmp_path):
    [point] = render(tmp_path, "nat").svg.select("circle")
    assert point.text.startswith("nat: BLEU")


def test_tokens_show_only_the_models_that_scored_them(tmp_path):
    explanation = Explanation("nat", "hi", ["a", "b"], [-0.5, -float("inf")], [1.25, -2.0])
    rows = render(tmp_path, "nat", (), [explanation]).select(".tokens tr")
    assert [list(row.stripped_strings) for row in rows] == [
        ["nat", "a", "b"],
        ["forward", "-0.50", "-inf"],
        ["backward", "+1.25", "-2.00"],
    ]
    assert [cell["class"] for cell in rows[2].select("td")] == [["gain"], ["loss"]]


@pytest.mark.parametrize(
    "values", [[0], [100], [0.001, 0.0011], [28.9, 30.2], [0, 100], [1, 1 + 1e-13]]
)
def test_an_axis_covers_its_values(values):
    axis = Axis.covering(values, 10, 110)
    assert 2 <= len(axis.ticks) <= 9
    assert all(10 <= axis.place(value) <= 110 for value in values)
