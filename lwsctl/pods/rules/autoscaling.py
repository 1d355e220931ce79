"""What cluster-autoscaler or Karpenter has done for a pod that found no node."""

import re
from dataclasses import replace

from lwsctl.kube.types.objects import Event
from lwsctl.pods.rules.input import RuleInput
from lwsctl.pods.verdict import Finding
from lwsctl.wording import brief, span

# cluster-autoscaler gives a node this long to join.
_PROVISIONING_SECONDS = 900
_ASKS_THAT_SHOW_A_LOOP = 4
_KEEPS_ASKING = (
    "Its nodes fail to launch or to join, often since the cloud is out of these machines. "
    "The autoscaler's log says why, and so do the Events of Karpenter's NodeClaims."
)
_ASKED = ("TriggeredScaleUp", "Nominated")
_GAVE_UP = ("NotTriggerScaleUp", "FailedScaleUp", "NoCompatibleInstanceTypes")
_KARPENTER_REFUSAL = "Failed to schedule pod"
_NOISE = re.compile(r"daemonset overhead=\{[^}]*\}, ")
_HINTS = (
    (r"[Qq]uota", "The cloud's quota stops the autoscaler: raise it, or use another zone or machine type."),
    (
        r"offering|out of resources|[Ii]nsufficient ?(Instance)?[Cc]apacity|in backoff",
        "The cloud may be out of these machines: allow more types, zones or capacity types.",
    ),
    (
        r"no instance type (has enough resources|satisfied resources)",
        "No instance type is large enough once the DaemonSets' requests are added: ask for less, or allow larger ones.",
    ),
    (r"max .*(size|limit) reached|exceed limits", "The node pool is at its limit: raise it."),
    (r"tolerat", "Tolerate the node pool's taints."),
)
_NO_POOL_FITS = (
    "No node pool offers what it asks for. A pool at size 0 is judged by its template, which has to list the GPUs, "
    "labels and taints of its nodes."
)


def with_autoscaler(given: RuleInput, refused: Finding) -> Finding:
    """Adds the autoscaler's last word, which says more than the scheduler's where there is one."""
    event = next((event for event in given.events if event.reason in _ASKED + _GAVE_UP or is_karpenters(event)), None)
    if event is None:
        return refused
    if event.reason not in _ASKED:
        hint = next((hint for pattern, hint in _HINTS if re.search(pattern, event.text)), _NO_POOL_FITS)
        summary = f"{refused.summary}; the autoscaler adds no node: {brief(_NOISE.sub('', event.text), 400)}"
        return replace(refused, summary=summary, hint=hint)
    asks = [ask for ask in given.events if ask.reason in _ASKED]
    waited = given.seconds_since(asks[-1].last_seen)
    if len({ask.text for ask in asks}) >= _ASKS_THAT_SHOW_A_LOOP:
        summary = (
            f"{refused.summary}; the autoscaler has asked for {len(asks)} nodes in {span(waited)}, and none took it"
        )
        return replace(refused, summary=summary, hint=_KEEPS_ASKING)
    if waited < _PROVISIONING_SECONDS:
        summary = f"{refused.summary}; a node is on its way: {brief(event.text)}"
        return replace(refused, summary=summary, hint="Wait for the autoscaler's new node.", passing=True)
    hint = "See whether that node joined. If it did and offers no GPUs, its driver or device plugin is not running."
    return replace(refused, summary=f"{refused.summary}; the autoscaler asked for a node {span(waited)} ago", hint=hint)


def is_karpenters(event: Event) -> bool:
    """Its refusals have the same reason as the scheduler's."""
    return event.reason == "FailedScheduling" and event.text.startswith(_KARPENTER_REFUSAL)
