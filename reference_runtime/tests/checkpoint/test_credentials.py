"""Clients and servers quote credentials in their errors. Ours, and their tracebacks, do not."""

import logging
import traceback

import fsspec
import pytest
from fsspec.implementations.memory import MemoryFileSystem

import reference_runtime as rr
from tensorproof.gcs import Status

SECRET = "s3cret/" + "s3cret"


def told(error, caplog):
    ours = [record for record in caplog.records if record.name.startswith(("reference_runtime", "blockfs"))]
    return "".join([*traceback.format_exception(error), *map(logging.Formatter().format, ours)])


@pytest.mark.parametrize("on_worker", [False, True])
@pytest.mark.parametrize("code", [400, 403])
def test_a_secret_that_the_server_repeats(server, cluster, caplog, on_worker, code):
    caplog.set_level(logging.DEBUG)
    options = {**server.storage_options, "session_kwargs": {"headers": {"X-Api-Key": f"Key {SECRET}"}}}
    with rr.Context(gpus=0, cluster=cluster, isolate_session_state=True) as ctx:
        variables = {"w": ctx.variable(1, device=cluster.device(0) if on_worker else None)}
        rr.checkpoint.save("gs://bucket/ckpt", variables, options)
        server.inject(Status(code, f"bad key {SECRET}"), name="*.data-*")
        for action in rr.checkpoint.restore, rr.checkpoint.save:
            with pytest.raises(rr.Error, match=r"bad key \*\*\*") as caught:
                action("gs://bucket/ckpt", variables, options)
            assert SECRET not in told(caught.value, caplog)


@pytest.mark.parametrize("kind", [ValueError, PermissionError])
def test_a_secret_that_a_client_refuses(caplog, kind):
    class Refusing(MemoryFileSystem):
        def __init__(self, **options):
            raise kind(f"cannot log in with {options}")

    fsspec.register_implementation("refusing", Refusing, clobber=True)
    with pytest.raises(rr.Error, match=r"cannot log in .*'user': 'someone'") as caught:
        rr.checkpoint.open("refusing://x/m", {"user": "someone", "login": {"password": SECRET}})
    assert SECRET not in told(caught.value, caplog)


@pytest.mark.parametrize("form", ["http://me:{}@HOST/m", "http://HOST/m?signature={}"])
def test_a_secret_in_the_url(server, caplog, form):
    caplog.set_level(logging.DEBUG)
    url = form.format(SECRET.replace("/", "")).replace("HOST", server.url.partition("//")[2])
    with pytest.raises(rr.Error) as caught:
        rr.checkpoint.open(url, timeout=5)
    assert "s3cret" not in told(caught.value, caplog)
