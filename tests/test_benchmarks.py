"""The benchmarks' reporting and the soak's verdict. Nothing here is timed."""

import sys
from xml.etree import ElementTree

import pytest

from benchmarks import __main__ as command
from benchmarks import contest
from benchmarks.report import Figure, Table, ratio

pytestmark = pytest.mark.skipif(sys.platform != "linux", reason="the benchmarks need Linux")


def test_the_page_and_the_chart_are_written_once_every_benchmark_has_passed(monkeypatch, tmp_path):
    def stand_in(name):
        cells = [ratio(5, 4, chart=f"{name} vs <peer>"), ratio(0.5)]
        return name not in failing and Table(name, ["Job", "A", "B"], [[name, *cells]]).to_json()

    monkeypatch.setattr(command, "_run", stand_in)
    monkeypatch.setattr(command, "_machine", lambda: "Here.")
    monkeypatch.setattr(command, "ROOT", tmp_path)
    (tmp_path / "docs").mkdir()
    marks = [f"<!-- {name} -->\nold\n<!-- end -->\n" for name in (*command.BENCHMARKS, "machine")]
    (page := tmp_path / "docs" / "performance.md").write_text("Prose.\n".join(marks))
    failing = {"acp"}
    assert command.main([]) == 1
    assert page.read_text() == "Prose.\n".join(marks)
    failing = set()
    assert command.main(["acp"]) == 0
    text = page.read_text()
    assert "old" not in text and text.count("Prose.") == len(command.BENCHMARKS)
    assert "| objects | 5.0x (4.0x) | 0.50x |" in text
    assert "vs <peer>" in ElementTree.parse(tmp_path / "docs/benchmarks.svg").getroot().itertext()


def test_a_peer_is_compared_on_the_same_runtime_if_it_ran_there():
    samples = {name: [9, 4 if "base" in name else 2] for name in contest.OURS}
    row = contest.row("job", "peer", samples | {"peer": [8], "peer trio": [16]})
    assert list(map(str, row[3:])) == ["4.0x (2.0x)", "8.0x (4.0x)", "4.0x (2.0x)"]


def test_a_figure_that_is_not_a_number_misses():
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
