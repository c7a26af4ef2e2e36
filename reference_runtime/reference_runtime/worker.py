"""`python -m reference_runtime.worker`: a worker started by hand, for contexts to join by its address."""

from __future__ import annotations

import argparse
import logging
import os
import signal
import sys
from collections.abc import Sequence
from typing import NoReturn

import webencodings

from reference_runtime._cluster.spec import join_address
from reference_runtime._cluster.worker.server import GREETING_TIMEOUT, Worker, listen
from reference_runtime._core.errors import Error, InvalidArgumentError
from reference_runtime._core.options import count

__all__: list[str] = []  # it is a command, and has nothing to import

SECRET_VARIABLE = "REFERENCE_RUNTIME_SECRET"


def _parser() -> argparse.ArgumentParser:
    parser = argparse.ArgumentParser(
        prog="python -m reference_runtime.worker",
        description="Serve contexts until SIGTERM or Ctrl-C. The first line of output is the address.",
        epilog=f"The secret comes from --secret-file or ${SECRET_VARIABLE}. Traffic is not encrypted.",
        allow_abbrev=False,
    )
    parser.add_argument("--host", default="127.0.0.1", help="the interface (default: %(default)s)")
    parser.add_argument("--port", type=int, default=0, help="the port (default: any free one)")
    parser.add_argument("--cpus", type=int, default=1, help="how many CPU devices (default: %(default)s)")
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
        worker = Worker(_read_secret(options.secret_file), options.cpus, options.greeting_timeout)
        listener = listen(options.host.strip("[] "), count("--port", options.port, 0, 65535))
    except Error as error:
        parser.error(str(error))
    logging.basicConfig(level=logging.INFO if options.verbose else logging.WARNING, stream=sys.stderr)
    for number in signal.SIGINT, signal.SIGTERM:
        signal.signal(number, lambda *_: os._exit(0))
    print(join_address(*listener.getsockname()[:2]), flush=True)
    worker.serve(listener)


if __name__ == "__main__":
    main()
