import json
from datetime import UTC, datetime, timedelta
from itertools import pairwise

import msgspec
import pytest
from click.testing import CliRunner
from hypothesis import given
from hypothesis import strategies as st

from lwsctl.cli.main import cli
from lwsctl.incidents.model import Culprit, Incident, Outage, Report
from lwsctl.kube.types.meta import ObjectMeta
from lwsctl.reports.costs import Cost, costs, sum_of, undercounts

NOW = datetime(2026, 1, 31, tzinfo=UTC)
A_WEEK_AGO = NOW - timedelta(days=7)


def incident(node="n1", days_ago=(1,), down_seconds=3600, accelerators=8, **more):
    times = tuple(NOW - timedelta(days=days) for days in days_ago)
    report = Report(
        *("lws/a", "a-0", "v1", len(times), times[0], times[-1], "ExitedWithError", "GPUFault"),
        Culprit(1, node=node) if node else None,
        recent=times,
        down_seconds=down_seconds,
        accelerators=accelerators,
        **more,
    )
    return Incident(ObjectMeta("it", "ml"), report)


def test_rows_are_sums_with_the_most_accelerator_time_first():
    incidents = [incident("n1"), incident("n1"), incident("n2", accelerators=64), incident(None, accelerators=1)]
    assert costs(incidents, "node", A_WEEK_AGO, NOW, NOW) == [
        Cost("n2", 1, 3600, 64),
        Cost("n1", 2, 7200, 16),
        Cost("(none named)", 1, 3600, 1),
    ]
    assert costs(incidents, "workload", A_WEEK_AGO, NOW, NOW) == [Cost("ml/lws/a", 4, 14400, 81)]


def test_only_the_repeats_within_the_window_count():
    incidents = [incident(days_ago=(10, 9, 8, 1)), incident(days_ago=(8,))]
    assert costs(incidents, "cause", A_WEEK_AGO, NOW, NOW) == [Cost("GPUFault", 1, 900, 2)]


def test_a_gang_that_is_still_down_costs_its_time_so_far():
    still_down = incident(down_seconds=0, down_since=NOW - timedelta(minutes=30))
    assert costs([still_down], "node", A_WEEK_AGO, NOW, NOW) == [Cost("n1", 1, 1800, 4)]


def test_small_costs_keep_their_order():
    incidents = [incident("n1", down_seconds=2, accelerators=1), incident("n2", down_seconds=1, accelerators=16)]
    assert [cost.key for cost in costs(incidents, "node", A_WEEK_AGO, NOW, NOW)] == ["n2", "n1"]


def test_a_workload_at_the_limit_of_kept_incidents_is_an_undercount():
    assert undercounts([incident()] * 20, A_WEEK_AGO) == []
    assert undercounts([incident()] * 21, A_WEEK_AGO) == [
        "this is an undercount for ml/lws/a, at the limit of kept incidents"
    ]


def test_an_incident_of_the_first_release_is_said_to_have_no_downtime():
    assert undercounts([incident(down_seconds=0, accelerators=0)], A_WEEK_AGO) == [
        "1 incident had no downtime recorded"
    ]


def test_an_outage_that_began_before_the_window_is_charged_its_part():
    still_down = incident(down_seconds=0, accelerators=16, down_since=NOW - timedelta(days=1))
    assert costs([still_down], "namespace", NOW - timedelta(minutes=5), NOW, NOW) == [Cost("ml", 0, 300, 1.3333)]


@given(st.lists(st.tuples(st.integers(0, 364), st.integers(0, 40 * 86400)), min_size=1, max_size=5), st.booleans())
def test_months_add_up_to_the_year(failures, has_its_times):
    failures.sort(reverse=True)
    outages = tuple(Outage(NOW - timedelta(days=days), seconds) for days, seconds in failures)
    days_ago, seconds = zip(*failures, strict=True)
    incidents = [incident(days_ago=days_ago, down_seconds=sum(seconds), outages=outages if has_its_times else ())]
    edges = [datetime(2025 + month // 12, month % 12 + 1, 1, tzinfo=UTC) for month in range(13)]
    months = sum_of([row for window in pairwise(edges) for row in costs(incidents, "cause", *window, NOW)])
    year = sum_of(costs(incidents, "cause", edges[0], edges[-1], NOW))
    assert (months.incidents, months.down_seconds) == (year.incidents, year.down_seconds)


@pytest.mark.parametrize(("node", "cell"), [("n1", "n1"), ("=1+1", "'=1+1"), ("1e5", "'1e5"), ("mar-1", "'mar-1")])
def test_a_name_stays_text_in_a_spreadsheet(tmp_path, node, cell):
    (tmp_path / "dump").write_text(json.dumps({"kind": "Incident"} | msgspec.to_builtins(incident(node))))
    arguments = ["report", "-f", str(tmp_path / "dump"), "--by", "node", "--month", "2026-01", "-o", "csv"]
    assert (
        CliRunner().invoke(cli, arguments).stdout == f"node,incidents,downSeconds,acceleratorHours\n{cell},1,3600,8.0\n"
    )
