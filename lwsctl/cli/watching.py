"""`--watch`."""

from collections.abc import Callable

from lwsctl.cli.live import Screen, until_signalled
from lwsctl.cli.output import Result
from lwsctl.kube.client import Client
from lwsctl.reports.snapshot import Snapshot
from lwsctl.runtime.follower import Follower


def keep_showing(
    client: Client, first: Snapshot, look: Callable[[Snapshot], tuple[Result, object]], output: str | None
) -> None:
    """For `--watch`. `look` gives the result, and what counts as a change of it where that is not its text."""
    with until_signalled(), Follower(client) as follower, Screen(redraw=output in (None, "wide")) as screen:
        current = first.following(follower)
        for _ in follower.changes(pace=0.5):
            result, gist = look(current())
            screen.show(result.text(output), gist=gist)
