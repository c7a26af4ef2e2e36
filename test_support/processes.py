import os
import subprocess
import sys

import psutil


def run_python(*arguments, timeout=300, **options):
    """Run this Python to its end, and capture its output as text."""
    command = [sys.executable, *arguments]
    return subprocess.run(command, capture_output=True, text=True, timeout=timeout, **options)


def user_environment():
    """Ours without pytest's variables, and with this Python's commands first on the PATH."""
    environment = {name: value for name, value in os.environ.items() if not name.startswith("PYTEST_")}
    return environment | {"PATH": os.path.dirname(sys.executable) + os.pathsep + os.environ["PATH"]}


def has_ended(pid):
    try:
        return psutil.Process(pid).status() == psutil.STATUS_ZOMBIE
    except psutil.NoSuchProcess:
        return True
