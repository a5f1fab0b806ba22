"""Work in forked processes."""

import os
import signal


def in_child(work):
    """Starts it in a forked process. The result waits for that, and gives its exit status."""
    if child := os.fork():
        return lambda: os.waitstatus_to_exitcode(os.waitpid(child, 0)[1])
    try:
        signal.signal(signal.SIGALRM, signal.SIG_DFL)
        signal.alarm(120)
        work()
        os._exit(0)
    finally:
        os._exit(1)
