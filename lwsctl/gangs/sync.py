"""The gang reconciler."""

from lwsctl.gangs.membership import Gang, GangFinder
from lwsctl.gangs.peerlist import DEFAULT_HARDWARE, Hardware, build_peer_list
from lwsctl.gangs.problems import Problem, ProblemReporter
from lwsctl.gangs.publisher import Publisher
from lwsctl.gangs.settings import read_settings
from lwsctl.kube.client import Api
from lwsctl.kube.errors import Forbidden, Invalid
from lwsctl.kube.meta import Object, split_key
from lwsctl.kube.objects import ConfigMap
from lwsctl.runtime.clock import REAL_CLOCK, Clock
from lwsctl.runtime.controller import RequeueAfter
from lwsctl.runtime.events import Recorder
from lwsctl.runtime.store import Lister


class GangReconciler:
    def __init__(
        self,
        api: Api,
        recorder: Recorder,
        *,
        finder: GangFinder,
        nodes: Lister[Object],
        config_maps: Lister[ConfigMap],
        hardware: Hardware = DEFAULT_HARDWARE,
        clock: Clock = REAL_CLOCK,
    ) -> None:
        self._finder = finder
        self._nodes = nodes
        self._hardware = hardware
        self._publisher = Publisher(api, config_maps, clock)
        self._reporter = ProblemReporter(recorder)

    def sync_statefulset(self, key: str) -> RequeueAfter | None:
        """Brings what lwsctl keeps for the gang `namespace/name` in line with its pods. Converged, it sends nothing."""
        gang = self._finder.find(*split_key(key))
        if gang is None or not gang.opted_in:
            self._reporter.forget(key)
            self._publisher.withdraw(key)
            return None
        problems = _setup_problems(gang)
        try:
            settings = read_settings(gang, problems)
            peers = build_peer_list(gang, self._nodes, settings, self._hardware, problems)
            delay = self._publisher.publish(gang, peers, settings.config_maps, problems)
        except (Forbidden, Invalid) as error:
            if error.has_cause("NamespaceTerminating"):
                return None
            problems.append(Problem("WriteRefused", str(error)))
            raise
        finally:
            self._reporter.report(key, gang.owner, problems)
        return RequeueAfter(delay) if delay else None


def _setup_problems(gang: Gang) -> list[Problem]:
    if gang.statefulset and gang.statefulset.spec.pod_management_policy != "Parallel":
        message = (
            "an OrderedReady StatefulSet makes each pod only once the one before is ready, so a pod that waits for "
            "its peers waits for ever; use podManagementPolicy: Parallel"
        )
        return [Problem("OrderedReady", message)]
    return []
