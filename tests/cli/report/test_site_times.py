import re
from pathlib import Path

from tests.cli.helpers import SIMULATED, train
from tests.cli.report.helpers import page_of


def test_the_report_has_each_sites_time_computing_and_waiting():
    train("late.csv", "--target", "late", *SIMULATED, "--out", "run")
    table = page_of(Path("run")).partition('<table class="sites">')[2].partition("</table>")[0]
    assert "Computing" in table and "Waiting" in table
    shares = list(map(int, re.findall(r"s \((\d+)%\)", table)))
    assert len(shares) == 4 and all(shares)
    assert abs(shares[0] + shares[1] - 100) <= 1
