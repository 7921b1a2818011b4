import csv
import io
import re
from dataclasses import replace

import markdown
import pytest
from bs4 import BeautifulSoup

from fairseq_mmi_nat.cli.main import main
from fairseq_mmi_nat.evaluation import evaluate, to_csv, to_latex, to_markdown
from fairseq_mmi_nat.evaluation.results import Reliability
from fairseq_mmi_nat.evaluation.tables import for_latex, for_sheet

SIGNS = r"""[a](b)_c_ *d* `e` \| <i> &amp; ~~f~~ $g$ 5% #1 {h}^2 -- "j" !`"""


def runs(*lengths):
    return [[" ".join("abcdefghi"[:length])] * 4 for length in lengths]


def compared(name="long"):
    systems = {"0.50": runs(1, 2, 3), name: runs(5, 6, 7)}
    return evaluate(systems, runs(9)[0], baseline="0.50", resamples=99)


def test_markdown_renders_to_the_names_and_figures():
    name = f"{SIGNS} 翻訳"
    evaluation = compared(name).only(["avg_length"])
    html = markdown.markdown(to_markdown(evaluation, name), extensions=["tables"])
    page = BeautifulSoup(html, "html.parser")
    assert [[cell.text for cell in row.select("th, td")] for row in page.select("tr")][:5] == [
        ["System", "Length"],
        ["0.50", "2.0 ± 1.0"],
        [name, "6.0 ± 1.0*"],
        ["human", "9.0*"],
        [f"p: {name}", "0.010"],
    ]
    assert page.strong.text == name
    assert [code.text for code in page.select("code")] == list(evaluation.signatures.values())
    assert "deviation over 3 runs" in page.text and "against 0.50" in page.text


def test_latex_has_rules_figures_and_signatures():
    evaluation = compared("dag_mmi").only(["avg_length", "repeat_rate"])
    latex = to_latex(evaluation, "R&D")
    assert "\\begin{tabular}{lrr}\n\\toprule\nSystem & Length & Repeat \\% \\\\\n\\midrule" in latex
    assert r"dag\_mmi & 6.0 $\pm$ 1.0\rlap{*} & 0.0 $\pm$ 0.0 \\" in latex
    assert r"p: dag\_mmi & 0.010 & 1.000 \\" in latex and r"\caption{R\&D}" in latex
    plain = latex.replace(r"\textbar\allowbreak{}", "|")
    assert all(f"{key}: {text}" in plain for key, text in evaluation.signatures.items())


def test_no_sign_that_latex_reads_is_left_bare():
    commands = r"\\[#$%&_{}]|\\text[a-z]+\{(\\char34)?\}|\{[][*]?\}"
    assert not set(re.sub(commands, "", for_latex(SIGNS))) & set('\\#$%&_{}~^<>|[]*`"')
    assert for_latex("a--b\n\nλ=1\\") == r"a-{}-b $\lambda$=1\textbackslash{}"


def test_csv_holds_the_figures_of_the_json():
    evaluation = compared('длинный, "b"')
    base, row, human = csv.DictReader(io.StringIO(to_csv(evaluation)))
    entry = evaluation.to_dict()[row["system"]]
    assert "bleu" in entry["intervals"]
    for key in entry["intervals"]:
        expected = [entry[key], entry["deviations"][key], *entry["intervals"][key]]
        found = [float(row[key + end]) for end in ("", "_sd", "_low", "_high", "_p")]
        assert found == [*expected, entry["p_values"][key]]
    assert (row["runs"], row["bleu_signature"]) == ("3", entry["signatures"]["bleu"])
    assert base["system"] == row["baseline"] == "'0.50"
    assert base["bleu_p"] == human["bleu"] == ""


@pytest.mark.parametrize("name", ["=1+1", "+a", "-a", "@a", "007", "1-2", "TRUE", "dec-1", "Mar 5"])
def test_a_sheet_is_kept_from_reading_a_name_as_a_value(name):
    assert for_sheet(name) == for_sheet(f"\t{name}") == f"'{name}"


def test_a_plain_name_is_left_alone_and_no_formula_follows_a_separator():
    names = ["dag-mmi", "nat@0.5", "marian", "翻訳"]
    assert list(map(for_sheet, names)) == names
    assert for_sheet("a;=1+1") == "a; =1+1"


def test_an_unreliable_evaluator_is_marked_in_every_format():
    evaluation = compared()
    system = evaluation.systems["0.50"]
    judged = {"adversarial_success": system.estimates["distinct1"]}
    system = replace(system, estimates=judged, reliability=Reliability(0.5, 0.5, 0.5))
    evaluation = replace(evaluation, systems={"nat": system})
    for text in (to_markdown(evaluation), to_latex(evaluation)):
        assert "0.0?" in text and "?: unreliable" in text
    [row] = csv.DictReader(io.StringIO(to_csv(evaluation)))
    assert row["adversarial_reliable"] == "False"


def test_the_command_writes_each_format_with_the_chosen_columns(tmp_path, monkeypatch, capsys):
    monkeypatch.chdir(tmp_path)
    (tmp_path / "text").write_text("we take the early train\n")
    flags = "--markdown t.md --latex t.tex --csv t.csv --measures bleu,chrf --title Trains"
    assert main(["evaluate", "поезд=text", "--ref", "text", *flags.split()]) == 0
    md, tex, sheet = ((tmp_path / f"t.{x}").read_text("utf-8") for x in ("md", "tex", "csv"))
    assert md.startswith("**Trains**") and re.search(r"\| поезд +\| 100.00 \| 100.00 \|\n\n", md)
    assert "поезд & 100.00 & 100.00 \\\\\n\\bottomrule" in tex
    assert sheet.startswith("\ufeffsystem,runs,bleu,chrf,bleu_low,") and "\nпоезд,1," in sheet
    assert capsys.readouterr().out.split()[:5] == ["Trains", "System", "BLEU", "chrF", "поезд"]
