"""Run a command until standard input closes, which it does however the daemon dies.

A script of its own, started as the leader of a new process group.
"""

import os
import signal
import subprocess
import sys
import threading
from contextlib import suppress

GRACE_SECONDS = 5


def _stop_when_input_closes(child: subprocess.Popen[bytes]) -> None:
    os.read(sys.stdin.fileno(), 1)
    # The server alone at first: QVAC leaves a stale lock unless it stops its own worker.
    child.terminate()
    with suppress(subprocess.TimeoutExpired):
        child.wait(GRACE_SECONDS)
    child.kill()


if __name__ == "__main__":
    try:
        server = subprocess.Popen(sys.argv[1:], stdin=subprocess.DEVNULL)
        threading.Thread(target=_stop_when_input_closes, args=(server,), daemon=True).start()
        print(f"Exit status {server.wait()}.", flush=True)
    except OSError as error:
        print(error, flush=True)
    finally:
        if sys.platform != "win32":
            os.killpg(os.getpid(), signal.SIGKILL)
