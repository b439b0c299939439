"""The benchmarks' reporting and the soak's verdict. Nothing here is timed."""

import json
import sys
from xml.etree import ElementTree

import pytest

from benchmarks import __main__ as command
from benchmarks.report import Figure, Table, ratio

pytestmark = pytest.mark.skipif(sys.platform != "linux", reason="the benchmarks need Linux")


@pytest.fixture
def run(monkeypatch, tmp_path):
    """Run the command with a stand-in for each benchmark, of which `acp` fails."""

    def stand_in(name, *options):
        cells = [ratio(5, 4, chart=f"{name} vs <peer>"), ratio(1.5, 2)]
        table = Table(name, ["Runtime", "Quick", "Slow"], [["trio", *cells]], " ".join(options[:1]))
        return {"failed": name == "acp", "seconds": 0, "tables": [table.to_json()]}

    monkeypatch.setattr(command, "_run", stand_in)
    monkeypatch.setattr(command, "ROOT", tmp_path)
    return lambda *argv: command.main([*argv, "--output", str(tmp_path)])


def test_a_subset_is_reported_with_its_misses(run, tmp_path):
    assert run("floor") == run("latency", "--update") == 0
    markdown = (tmp_path / "results.md").read_text("utf-8")
    assert "Of 4 targets, 2 were met" in markdown
    assert "- floor: trio; Slow: **1.50x (≥ 2, missed)**" in markdown
    assert "| trio | 5.0x (≥ 4) | **1.50x (≥ 2, missed)** |" in markdown
    results = json.loads((tmp_path / "results.json").read_text())
    assert list(results["benchmarks"]) == ["floor", "latency"]
    assert "vs <peer>" in ElementTree.parse(tmp_path / "chart.svg").getroot().itertext()
    assert not (tmp_path / "docs").exists()


def test_a_failure_is_reported_and_spares_the_readmes_chart(run, tmp_path):
    assert run() == 1
    assert "This benchmark failed" in (tmp_path / "results.md").read_text("utf-8")
    assert not (tmp_path / "docs").exists()


@pytest.mark.parametrize(
    ("start", "framing"),
    [(b": hi\n", "sse"), (b'\xef\xbb\xbf{"a"', "ndjson"), (b"Content-Length: 2", "content-length")],
)
def test_a_captures_framing_is_told_from_its_start(run, tmp_path, capsys, start, framing):
    (tmp_path / "capture").write_bytes(start)
    assert run("--capture", str(tmp_path / "capture")) == 0
    assert f"### decoders\n\n{framing}\n" in capsys.readouterr().out


def test_a_figure_that_is_not_a_number_misses():
    assert Figure(float("nan"), at_least=1).missed
    assert Figure(float("nan"), at_most=1).missed


@pytest.mark.parametrize(
    ("threads", "flat"),
    [
        ([1, 5, 9, 9, 8, 9, 9, 9, 8, 9, 12, 9], True),
        ([9, 9, 9, 9, 9, 9, 9, 9, 9, 10, 10, 10], False),
    ],
)
def test_the_soak_tells_a_leak_from_warm_up_and_spikes(threads, flat):
    from benchmarks.soak.gauges import judge

    assert judge("threads", threads)[-1].missed is not flat
