"""`python -m reference_runtime.worker`: a worker started by hand, for contexts to join by its address."""

from __future__ import annotations

import argparse
import logging
import os
import signal
import sys
from collections.abc import Sequence
from contextlib import ExitStack
from typing import NoReturn

import webencodings

from reference_runtime._cluster.spec import checked_secret, join_address
from reference_runtime._cluster.worker.options import WorkerOptions
from reference_runtime._cluster.worker.server import GREETING_TIMEOUT, Worker, listen
from reference_runtime._core.errors import Error, InvalidArgumentError
from reference_runtime._core.options import count

__all__: list[str] = []  # it is a command, and has nothing to import

SECRET_VARIABLE = "REFERENCE_RUNTIME_SECRET"


def _parser() -> argparse.ArgumentParser:
    parser = argparse.ArgumentParser(
        prog="python -m reference_runtime.worker",
        description="Serve contexts until SIGTERM or Ctrl-C. The first line of output is the address.",
        epilog=f"The secret comes from --secret-file or ${SECRET_VARIABLE}. Beyond loopback, it uses TLS.",
        allow_abbrev=False,
    )
    parser.add_argument("--host", default="127.0.0.1", help="the interface (default: %(default)s)")
    parser.add_argument("--port", type=int, default=0, help="the port (default: any free one)")
    parser.add_argument("--cpus", type=int, default=1, help="how many CPU devices (default: %(default)s)")
    parser.add_argument("--gpus", type=int, default=0, help="how many GPUs (default: %(default)s)")
    parser.add_argument(
        "--simulated-accelerators", type=int, default=0, metavar="N", help="how many (default: %(default)s)"
    )
    parser.add_argument("--accelerator-memory", type=int, metavar="BYTES", help="a limit for each of those")
    parser.add_argument(
        "--ops",
        action="append",
        default=[],
        metavar="MODULE",
        help="a module whose register_ops(ctx) adds ops; may be repeated",
    )
    parser.add_argument(
        "--checkpoint-place",
        action="append",
        metavar="FOLDER_OR_URL",
        help="where it may read and write checkpoints; may be repeated "
        "(default: anywhere if it listens on loopback, and otherwise nowhere)",
    )
    parser.add_argument("--secret-file", metavar="FILE", help="a file with the secret as its one line")
    parser.add_argument(
        "--greeting-timeout",
        type=float,
        default=GREETING_TIMEOUT,
        metavar="SECONDS",
        help="how long a peer has to prove the secret (default: %(default)s)",
    )
    parser.add_argument("--verbose", action="store_true", help="log each connection that is refused")
    return parser


def _read_secret(path: str | None) -> str:
    if path is None:
        if SECRET_VARIABLE not in os.environ:
            raise InvalidArgumentError(f"there is no secret: give --secret-file, or set {SECRET_VARIABLE}")
        return os.environ[SECRET_VARIABLE]
    try:
        with open(os.path.expanduser(path), "rb") as file:
            text: str = webencodings.decode(file.read(1 << 16), "utf-8", errors="strict")[0]
        return text
    except OSError as error:
        raise InvalidArgumentError(f"cannot read the secret: {error}") from None
    except UnicodeError:
        raise InvalidArgumentError(f"{path} is not text in UTF-8 or UTF-16") from None


def main(arguments: Sequence[str] | None = None) -> NoReturn:
    parser = _parser()
    options, unknown = parser.parse_known_args(arguments)
    if unknown:  # not repeated, since it may well be a secret
        parser.error(f"unrecognized arguments. A secret goes in --secret-file or {SECRET_VARIABLE}")
    try:
        if not options.host.strip():  # an unset shell variable must not open every interface
            raise InvalidArgumentError("--host is empty; for every interface, give 0.0.0.0")
        secret = checked_secret(_read_secret(options.secret_file))
        devices = options.cpus, options.gpus, options.simulated_accelerators, options.accelerator_memory
        chosen = WorkerOptions.checked(*devices, options.ops, options.checkpoint_place)
        with ExitStack() as on_failure:
            port = count("--port", options.port, 0, 65535)
            listener = on_failure.enter_context(listen(options.host.strip("[] "), port))
            worker = Worker(listener, secret, chosen, options.greeting_timeout)
            if worker.failure:
                raise worker.failure
            on_failure.pop_all()
    except Error as error:
        parser.error(str(error))
    logging.basicConfig(level=logging.INFO if options.verbose else logging.WARNING, stream=sys.stderr)
    for number in signal.SIGINT, signal.SIGTERM:
        signal.signal(number, lambda *_: os._exit(0))
    print(join_address(*listener.getsockname()[:2]), flush=True)
    worker.serve()


if __name__ == "__main__":
    main()
