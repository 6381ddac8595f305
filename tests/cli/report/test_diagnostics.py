import html
import re
from pathlib import Path

import pandas as pd
from sklearn.metrics import confusion_matrix

from driftsync.coordinator import load_run
from tests.cli.helpers import SIMULATED, error_of, invoke, orders, train
from tests.cli.report.helpers import edit, page_of

QUICK = [*SIMULATED, "--passes", 2, "--out", "run"]


def panels(page):
    """The words of each panel about the model, by its title."""
    section = page.partition("<h2>The model</h2>")[2].partition("<h2>")[0]
    return {
        title: html.unescape(" ".join(re.sub("<.*?>", " ", body).split()))
        for title, body in re.findall(r"<figure><h3>(.*?)</h3>(.*?)</figure>", section)
    }


def test_a_classifiers_report_shows_its_mistakes_and_its_columns():
    flags = "--model", "logistic", "--metric", "roc_auc", "--positive", "no"
    summary = train("late.csv", "--target", "late", *flags, *QUICK)
    found = panels(page := page_of(Path("run")))
    (a, b), (c, d) = confusion_matrix(orders().late, load_run("run").predict("late.csv"))
    assert f"no yes no {a} {b} yes {c} {d}" in found["Confusion matrix"]
    assert f"roc_auc {summary['score']:.4g} 0.5" in found["Scores"]
    assert f"no, area {summary['score']:.3f}" in found["ROC curve"]
    assert "the class “no”" in found["Calibration"]
    assert re.findall("km|kg|depot", found["Which columns mattered"]) == ["km", "depot", "kg"]
    assert re.findall(r'<th scope="row">(\w+)</th><td class="number">600<', page) == ["0", "1"]
    assert "doesn&#x27;t beat" not in page

    edit(Path("run/result.json"), lambda r: r["summary"]["baselines"].update(roc_auc=1))
    assert "On roc_auc, the model doesn&#x27;t beat" in page_of(Path("run"))
    edit(Path("run/result.json"), lambda r: r["diagnostics"]["confusion"]["rows"].pop())
    assert "result.json is damaged" in error_of(invoke("report", "run"))


def test_a_regressions_report_shows_its_residuals():
    train("minutes.csv", "--target", "minutes", "--model", "linear", *QUICK)
    found = panels(page := page_of(Path("run")))
    assert set(found) == {"Scores", "Residuals", "Sizes of the residuals", "Which columns mattered"}
    assert "; baseline 0<" in page and page.count(" point") >= 500


def test_many_classes_without_probabilities_are_reported_with_their_names_as_text():
    table = pd.DataFrame({"<img x>": range(600), "y": [f'"><img {i % 40}>' for i in range(600)]})
    table.to_parquet("odd.parquet")
    train("odd.parquet", "--target", "y", "--model", "svm", *QUICK)
    found = panels(page := page_of(Path("run")))
    assert "<img" not in page
    assert '"><img 0>' in found["Confusion matrix"] and "28 others" in found["Confusion matrix"]
    assert "<img x>" in found["Which columns mattered"]
    assert "gives no probabilities" in found["Calibration"]
    assert found["Commonest mistakes"].count("→") == 11
