"""Of the errors in one log's last burst, picks those that tell how it ended. It is pure."""

import re
from collections.abc import Iterator, Sequence

from lwsctl.incidents.logs.clues import Clue
from lwsctl.incidents.logs.shapes import is_frame, is_mild
from lwsctl.incidents.logs.signatures import CONSEQUENCES, OWN_FAILURES, Role, Signature

_LINES_OF_A_BLOCK = 60
_LINES_FROM_A_WARNING_TO_ITS_ERROR = 200
_LINES_THAT_OUTLIVE_AN_ERROR = 15
_LINES_TO_THE_REPLY = 6

_TRACEBACK = "Traceback (most recent call last)"
_CAUSED = "The above exception was the direct cause"
_CHAIN = re.compile(rf"{_CAUSED}|During handling of the above exception")
_IGNORED = re.compile(r"Exception ignored\b|Error in atexit\.|--- Logging error ---")
_OF_ONE_REQUEST = re.compile(
    r"Exception in ASGI application|Error in (?:preprocessing|applying chat template|validating)"
    r"|Exception occurred during processing of request|Error handling request"
)
_REFUSED = re.compile(r'"(?:POST|GET|PUT) \S+ HTTP/[\d.]+" 4\d\d\b')
# Only a traceback that nothing caught reaches up to one of these.
_OUTERMOST_FRAME = re.compile(r"in (?:<module>|_run_module_as_main|_bootstrap)$")
_SHUTDOWN = re.compile(
    r"(?i)shut|exit|terminat|kill|stop|abort|clos|clean|finished server|leak|warn|signal|sig[a-z]{3,4}\b"
    r'|HTTP/[\d.]+" 5\d\d'
)
_OF_A_CONNECTION = re.compile(
    r"(?i)time(?:d )?out|connection|\bpeer\b|socket|broken ?pipe|EOFError|Dist(?:Backend|Network|Store)Error"
    r"|\bdied\b|\bdead\b|shut ?down|queue\.Empty|zmq\.error\.Again"
)
_OF_A_LIBRARY = re.compile(r"(?i)nccl|hccl|rccl")
_RAY_DEATH = re.compile(r"(?i)actor|worker died")
_RAY_WORKER = re.compile(r"^\(\S+ pid=\d")


def weigh(found: Sequence[Clue], last_number: int) -> tuple[dict[Role, Clue], dict[Role, Clue]]:
    """Returns the errors and the warnings, each by role. `last_number` is that of the log's last line."""
    errors: dict[Role, Clue] = {}
    warnings: list[Clue] = []
    for clue in _without_links_of_chains([_with_its_detail(clue) for clue in found]):
        if _was_handled(clue):
            continue
        if is_mild(clue.line) and clue.role not in (Role.STOPPED, Role.ENDED, Role.KILLED):
            warnings.append(clue)
        elif not _is_aftermath(clue, errors) and _replaces(clue, errors.get(clue.role)):
            errors[clue.role] = clue
    _let_nccl_explain(errors, warnings)
    recent = [clue for clue in warnings if last_number - clue.number < _LINES_OF_A_BLOCK]
    if (complaint := errors.get(Role.COMPLAINED)) and last_number - complaint.number > _LINES_OF_A_BLOCK:
        del errors[Role.COMPLAINED]
    return errors, {clue.role: clue for clue in reversed(recent)}


def is_ordinary(line: str) -> bool:
    """Whether it is a line of a program that is at work, and not failing or shutting down."""
    return is_mild(line) and _SHUTDOWN.search(line) is None and not is_frame(line)


def may_follow_from_a_peer(clue: Clue) -> bool:
    """Whether an error that no phrase knows speaks of a connection, or of another process."""
    return clue.signature is None and _OF_A_CONNECTION.search(clue.line) is not None


def _with_its_detail(clue: Clue) -> Clue:
    """PyTorch prints NCCL's general error, and what went wrong two lines further down."""
    headings = [at for at, line in enumerate(clue.after[:3]) if line.endswith("Last error:")]
    detail = clue.after[headings[0] + 1 :][:1] if headings else ()
    if clue.signature or not detail or "NET/" not in detail[0] or "invalid usage" not in clue.line:
        return clue
    lines = (*clue.before, clue.line, *clue.after)
    position = len(clue.before) + headings[0] + 2
    number = clue.number + headings[0] + 2
    return Clue(
        Role.LOCAL, Signature.FABRIC_ERROR, detail[0], number, clue.stamp, lines[:position], lines[position + 1 :]
    )


def _without_links_of_chains(found: Sequence[Clue]) -> Iterator[Clue]:
    """An unknown exception that was caught, and raised again as another, is told by that other."""
    for position, clue in enumerate(found):
        link = next(filter(None, map(_CHAIN.search, clue.after[:3])), None)
        later = (other for other in found[position + 1 :] if other.role is not Role.COMPLAINED)
        successor = next(later, None)
        if clue.role is not Role.TRACEBACK or link is None or successor is None:
            yield clue
        elif successor.role in CONSEQUENCES:
            # A clean-up that then loses its peers does not explain the error that it was cleaning up after.
            if link[0] != _CAUSED and not may_follow_from_a_peer(clue):
                yield clue
        elif successor.role not in (Role.TRACEBACK, Role.LOCAL):
            yield clue


def _was_handled(clue: Clue) -> bool:
    """Whether it ends a traceback that the program printed, and then went on."""
    start = _start_of_traceback(clue.before)
    is_unknown = clue.role in (Role.TRACEBACK, Role.COMPLAINED)
    if is_unknown and (
        _OF_ONE_REQUEST.search(clue.line) or any(map(_REFUSED.search, clue.after[:_LINES_TO_THE_REPLY]))
    ):
        return start is None or not _reaches_the_top(clue.before[start:])
    if start is None or clue.role in (Role.CRASHED, Role.KILLED, Role.STOPPED, Role.ENDED):
        return False
    first_line, heading = clue.before[start], "\n".join(clue.before[max(0, start - 2) : start])
    if _IGNORED.search(heading) or (is_mild(first_line) and not is_mild(clue.line)):
        return True
    if _reaches_the_top(clue.before[start:]):
        return False
    if is_unknown and _OF_ONE_REQUEST.search(heading):
        return True
    following = next(filter(str.strip, clue.after), "")
    return (
        start > 0
        and is_mild(clue.before[start - 1])
        and is_ordinary(following)
        and _is_a_warning(clue.before[start - 1])
    )


def _is_a_warning(heading: str) -> bool:
    return re.search(r"(?i)warn|fail|could not|unable|error", heading) is not None


def _start_of_traceback(before: Sequence[str]) -> int | None:
    """The position of the first heading of the chain of tracebacks that these lines end in."""
    if not any('File "' in line for line in before[-8:]):
        return None
    headings = [at for at, line in enumerate(before) if _TRACEBACK in line]
    for heading in reversed(headings):
        if not any(map(_CHAIN.search, before[max(0, heading - 2) : heading])):
            return heading
    return None


def _reaches_the_top(traceback: Sequence[str]) -> bool:
    first_frames = (traceback[at + 1] for at, line in enumerate(traceback[:-1]) if _TRACEBACK in line)
    return any(map(_OUTERMOST_FRAME.search, first_frames))


def _is_aftermath(clue: Clue, earlier: dict[Role, Clue]) -> bool:
    if clue.role is Role.STOPPED:  # a program that has failed stops its other processes
        return not earlier.keys().isdisjoint(OWN_FAILURES)
    if Role.TIMED_OUT in earlier and clue.signature is Signature.GPU_OUT_OF_MEMORY:
        return True
    if Role.STOPPED in earlier or Role.ENDED in earlier:
        return clue.role in (Role.TRACEBACK, Role.CRASHED, Role.KILLED, Role.SUMMARY, Role.COMPLAINED)
    consequences = [earlier[role] for role in CONSEQUENCES if role in earlier]
    # Ray reports a worker's death at once, and flushes that worker's own last words later.
    if _RAY_WORKER.match(clue.line) and all(_RAY_DEATH.search(other.line) for other in consequences):
        return False
    return bool(consequences) and clue.role in (Role.TRACEBACK, Role.CRASHED)


def _replaces(clue: Clue, first: Clue | None) -> bool:
    """The first of a role stands, unless the program outlived it or a later one says more."""
    if first is None:
        return True
    if clue.role is Role.COMPLAINED:
        return clue.number - first.number > _LINES_OF_A_BLOCK or any(map(is_ordinary, first.after[:1]))
    if clue.role is Role.TRACEBACK:
        between = first.after[: clue.number - first.number - 1]
        was_outlived = sum(map(is_ordinary, between)) >= _LINES_THAT_OUTLIVE_AN_ERROR
        return was_outlived and not may_follow_from_a_peer(clue)
    return _names_someone(clue) and not _names_someone(first)


def _names_someone(clue: Clue) -> bool:
    return clue.named_host is not None or clue.named_rank is not None


def _let_nccl_explain(errors: dict[Role, Clue], warnings: Sequence[Clue]) -> None:
    """NCCL logs what went wrong as a warning, and its caller then raises an error that says little."""
    general = [clue for clue in errors.values() if _OF_A_LIBRARY.search(clue.line) and clue.role is not Role.LOCAL]
    for warning in reversed(warnings):
        explained = [clue for clue in general if 0 < clue.number - warning.number < _LINES_FROM_A_WARNING_TO_ITS_ERROR]
        if not (explained and warning.signature and "NCCL WARN" in warning.line):
            continue
        if warning.role is not Role.LOCAL or Role.LOCAL not in errors or errors[Role.LOCAL].number > warning.number:
            errors[warning.role] = warning
        if errors.get(Role.TRACEBACK) in explained:
            del errors[Role.TRACEBACK]
