import threading
import time

from lwsctl.kube import NotFound


def eventually(check, timeout=45.0):
    """Polls until `check` gives something true, and returns that. A failed assert or a missing object means not yet."""
    deadline = time.monotonic() + timeout
    pause = 0.002
    while True:
        expired = time.monotonic() > deadline
        try:
            if result := check():
                return result
        except (AssertionError, NotFound):
            if expired:
                raise
        assert not expired, f"still {result!r} after {timeout} s"
        time.sleep(pause)
        pause = min(pause * 1.5, 0.05)


def in_background(function, *arguments, **options):
    thread = threading.Thread(target=function, args=arguments, kwargs=options, daemon=True)
    thread.start()
    return thread


def ends(thread):
    thread.join(30)
    return not thread.is_alive()
