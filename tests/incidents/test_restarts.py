from datetime import UTC, datetime

import pytest

from lwsctl.incidents.model import Incident, Report
from lwsctl.incidents.stalls.restarts import why_not_now
from lwsctl.inputs.times import later
from lwsctl.kube.types.meta import ObjectMeta

THEN = datetime(2026, 1, 1, tzinfo=UTC)


def stall(gang, **fields):
    return Incident(ObjectMeta(gang), Report(gang=gang, cause="Stalled", last_seen=THEN, **fields))


@pytest.mark.parametrize("hours", [0, 5])
@pytest.mark.parametrize(("has_served", "waits"), [(False, True), (True, False)])
def test_a_crash_ends_the_first_gang_s_outage_and_the_next_still_waits_for_it_to_serve(has_served, waits, hours):
    first, second = stall("m-0", restarts=(THEN,), awaits_service=not has_served), stall("m-1", down_since=THEN)
    why = why_not_now([second], [first, second], later(THEN, 3600 * hours))
    assert (why == "gang m-0 was restarted, and does not serve yet") is waits


def test_a_gang_does_not_wait_for_itself():
    earlier, again = stall("a", restarts=(THEN,), awaits_service=True), stall("b", down_since=THEN)
    assert why_not_now([earlier, again], [earlier, again], THEN) is None
