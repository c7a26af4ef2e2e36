import gc
import itertools
import os
import pickle
import signal
import socket
import sys
import threading

import psutil
import pytest

import reference_runtime as rr
from reference_runtime import worker
from reference_runtime._cluster.spec import split_address
from test_support.processes import has_ended
from test_support.waiting import eventually

SECRET = "a secret for the tests"


def test_a_script_needs_no_main_guard_and_need_not_close(python, tmp_path):
    script = tmp_path / "plain.py"
    script.write_text(
        "import reference_runtime as rr\n"
        "print('top')\n"
        "cluster = rr.LocalCluster(workers=1)\n"
        "ctx = rr.Context(gpus=0, cluster=cluster)\n"
        "print((ctx.tensor(20, cluster.device(0)) + 1).numpy(), cluster.pid(0))\n"
    )
    (tmp_path / "random.py").write_text("raise SystemExit('the current folder is not on the path')")
    os.renames(script, tmp_path / "scripts" / script.name)
    output, errors = python("scripts/plain.py", cwd=tmp_path).communicate(timeout=120)
    assert (output.split()[:-1], errors) == (["top", "21"], "")
    assert has_ended(int(output.split()[-1]))


def test_workers_survive_ctrl_c_and_end_when_their_parent_is_killed(python):
    """As in a notebook: no main file, and interrupts go to the whole process group."""
    cells = (
        "import os, signal, sys, reference_runtime as rr\n"
        "cluster = rr.LocalCluster(workers=2)\n"
        "signal.signal(signal.SIGINT, lambda *_: None)\n"
        "os.killpg(0, signal.SIGINT)\n"
        "cluster.freeze(1)\n"
        "print(cluster.status(0).pid, flush=True)\n"
        "sys.stdin.read()\n"
    )
    parent = python("-c", cells, start_new_session=True)
    running = int(parent.stdout.readline())
    family = [child.pid for child in psutil.Process(parent.pid).children(recursive=True)]
    assert running in family
    assert len(family) == 3
    parent.kill()
    eventually(lambda: all(map(has_ended, family)))


def test_a_fork_that_cleans_up_ends_nothing_of_its_parents(python):
    program = (
        "import os, sys, reference_runtime as rr\n"
        "with rr.LocalCluster() as cluster, rr.Context(gpus=0, cluster=cluster) as ctx:\n"
        "    kept = ctx.tensor(7, cluster.device(0))\n"
        "    ctx.sync()\n"
        "    if not os.fork():\n"
        "        sys.exit()\n"
        "    os.wait()\n"
        "    print(kept.numpy())\n"
    )
    assert python("-W", "ignore", "-c", program).communicate(timeout=120) == ("7\n", "")


def test_closing_leaves_no_process_thread_or_descriptor(new_threads):
    me = psutil.Process()
    children, files = set(me.children(recursive=True)), set(os.listdir("/dev/fd"))
    with rr.LocalCluster(workers=2, secret=SECRET) as cluster, rr.Context(gpus=0, cluster=cluster) as ctx:
        assert ctx.tensor(1, cluster.device(0)).to(cluster.device(1)).numpy() == 1
        cluster.freeze(1)
        for started in set(me.children(recursive=True)) - children:
            assert SECRET not in f"{started.cmdline()} {started.environ()}"
        assert {each.laddr.ip for each in psutil.Process(cluster.pid(0)).net_connections()} == {"127.0.0.1"}
    assert set(me.children(recursive=True)) <= children
    assert set(os.listdir("/dev/fd")) <= files
    assert not new_threads()
    cluster.close()
    with pytest.raises(rr.FailedPreconditionError, match="closed"):
        cluster.replace(0)


def test_a_worker_that_is_stopped_as_it_starts_ends_quietly(capfd):
    with rr.LocalCluster() as cluster:
        for _ in range(20):
            cluster.replace(0)
            cluster.stop(0)
            assert not capfd.readouterr().err


@pytest.mark.parametrize("ending", [signal.SIGKILL, signal.SIGTERM])
@pytest.mark.parametrize("last", ["thaw", "freeze"])
def test_workers_end_with_their_fork_server(last, ending):
    with rr.ForkServer() as server, rr.LocalCluster(workers=2, fork_server=server) as cluster:
        pids = [cluster.status(number).pid for number in cluster.numbers()]
        getattr(cluster, last)(1)
        os.kill(server.pid, ending)
        eventually(lambda: all(map(has_ended, pids)))
        with pytest.raises(rr.UnavailableError, match="fork server"):
            cluster.replace(0)


@pytest.mark.parametrize("same_address", [False, True])
@pytest.mark.parametrize("before", ["thaw", "freeze", "kill", "stop"])
def test_replacing_ends_the_old_process(cluster, before, same_address):
    pid, address = cluster.pid(0), cluster.address(0)
    getattr(cluster, before)(0)
    assert has_ended(pid) == (before in ("kill", "stop"))
    cluster.replace(0, same_address=same_address)
    assert has_ended(pid)
    assert cluster.status(0).pid == cluster.pid(0) != pid
    assert (cluster.address(0) == address) == same_address


def interrupted_after(calls, action):
    """Whether `action` got so far: Ctrl-C lands when that many reads and writes have returned."""
    seen = itertools.count(1)

    def profile(frame, event, function):
        is_io = event == "c_return" and function.__name__ in ("read", "recv", "write", "sendall")
        if is_io and next(seen) == calls:
            raise KeyboardInterrupt

    sys.setprofile(profile)
    try:
        action()
    except KeyboardInterrupt:
        return True
    finally:
        sys.setprofile(None)
    return False


def test_ctrl_c_at_any_step_of_replacing_loses_no_worker(fork_server):
    server = psutil.Process(fork_server.pid)
    others = set(server.children())
    with rr.LocalCluster(fork_server=fork_server) as cluster:
        for step in itertools.count(1):
            if not interrupted_after(step, lambda: cluster.replace(0, same_address=True)):
                break
            cluster.thaw(0)  # by when the fork server has done all that it was asked
            assert {child.pid for child in set(server.children()) - others} <= {cluster.pid(0)}
        assert step > 4
        assert cluster.status(0).pid == cluster.pid(0)
    assert set(server.children()) <= others


def test_ctrl_c_at_any_step_of_starting_leaves_no_worker(cluster, fork_server):
    server = psutil.Process(fork_server.pid)
    others = set(server.children())
    for step in 1, 2:
        assert interrupted_after(step, cluster.add)
        cluster.thaw(0)
        assert set(server.children()) <= others


def test_the_workers_of_a_dropped_cluster_end_though_its_fork_server_goes_on(cluster, fork_server):
    dropped = rr.LocalCluster(fork_server=fork_server)
    pid = dropped.pid(0)
    del dropped
    gc.collect()
    cluster.thaw(0)  # the fork server takes its requests in order
    assert has_ended(pid)


def test_numbers_are_never_reused(cluster):
    pid = cluster.pid(1)
    cluster.remove(1)
    assert has_ended(pid)
    assert (cluster.add(), list(cluster.spec().tasks)) == (2, [0, 2])
    with pytest.raises(rr.InvalidArgumentError, match=r"no worker 1; the cluster has \[0, 2\]"):
        cluster.kill(1)


def test_several_threads_may_replace_workers_at_once(cluster):
    threads = [threading.Thread(target=cluster.replace, args=[n % 2]) for n in range(6)]
    for thread in threads:
        thread.start()
    for thread in threads:
        thread.join(60)
    assert [cluster.status(n).pid for n in (0, 1)] == [cluster.pid(0), cluster.pid(1)]


@pytest.mark.parametrize(
    "options",
    [
        {"workers": -1},
        {"workers": "2"},
        {"cpus": 0},
        {"job": "a/b"},
        {"secret": "short"},
        {"host": ""},
        {"ops": "mine"},
        {"checkpoint_places": "/runs"},
        {"simulated_accelerators": -1},
        {"gpus": 999},
    ],
    ids=str,
)
def test_a_wrong_option_is_named(options):
    kind = rr.NotFoundError if "gpus" in options else rr.InvalidArgumentError
    with pytest.raises(kind, match=next(iter(options))):
        rr.LocalCluster(**options)


@pytest.mark.parametrize(
    ("tasks", "complaint"),
    [
        ("127.0.0.1:1", "list or a mapping"),
        (["127.0.0.1"], "not an address"),
        (["grpc://127.0.0.1:1"], "not an address"),
        (["127.0.0.1:65536"], "not an address"),
        (["localhost:1", " LOCALHOST:1\r\n"], "both at localhost:1"),
        ({-1: "127.0.0.1:1"}, "task's number"),
    ],
)
def test_a_wrong_spec_is_refused(tasks, complaint):
    with pytest.raises(rr.InvalidArgumentError, match=complaint):
        rr.ClusterSpec(tasks, secret=SECRET)


def test_a_spec_can_be_pickled():
    spec = rr.ClusterSpec({3: "[::1]:2222"}, secret=SECRET, job="ps")
    assert pickle.loads(pickle.dumps(spec)) == spec
    assert spec.device(3) == "/job:ps/replica:0/task:3/device:CPU:0"


def test_a_worker_started_by_hand_serves_drops_a_silent_peer_and_stops(python, tmp_path):
    (tmp_path / "secret").write_bytes(f"\ufeff{SECRET}\r\n".encode())
    options = ["--secret-file", tmp_path / "secret", "--cpus", "2", "--greeting-timeout", "3", "--verbose"]
    process = python("-m", "reference_runtime.worker", *options)
    address = process.stdout.readline()
    assert address.startswith("127.0.0.1:")
    with socket.create_connection(split_address(address), 60) as silent:
        spec = rr.ClusterSpec([address], secret=SECRET)
        with rr.Context(gpus=0, cluster=spec) as ctx:
            kept = ctx.tensor(2, spec.device(0, cpu=1))
            assert "timed out" in process.stderr.readline()
            assert (kept * 3).numpy() == 6
        assert b"reference_runtime wire" in silent.makefile("rb").read()
    process.terminate()
    assert (process.communicate(timeout=60), process.returncode) == (("", ""), 0)


@pytest.mark.parametrize("encoding", ["utf-8", "utf-8-sig", "utf-16"])
def test_a_secret_file_is_read_as_editors_save_it(tmp_path, encoding):
    (tmp_path / "secret").write_bytes(f"{SECRET}\r\n".encode(encoding))
    assert rr.ClusterSpec([], secret=worker._read_secret(str(tmp_path / "secret"))).secret == SECRET


@pytest.mark.parametrize(
    ("arguments", "secret", "complaint"),
    [
        ([], None, "there is no secret"),
        ([], "short", "16 to 4096"),
        (["--secret", SECRET], SECRET, "A secret goes in --secret-file"),
        (["--secret-file", "absent"], SECRET, "cannot read the secret"),
        (["--port", "70000"], SECRET, "--port must be"),
        (["--host", ""], SECRET, "--host is empty"),
        (["--ops", "mine.py"], SECRET, "names of modules"),
        (["--ops", "no_such_module"], SECRET, "No module named 'no_such_module'"),
        (["--ops", "json"], SECRET, "has no attribute 'register_ops'"),
        (["--checkpoint-place", "gs://"], SECRET, "cannot be a place"),
        (["--checkpoint-place", ""], SECRET, "expected the path or URL"),
    ],
)
def test_a_wrong_command_says_why_and_shows_no_secret(monkeypatch, capsys, arguments, secret, complaint):
    monkeypatch.delenv(worker.SECRET_VARIABLE, raising=False)
    if secret:
        monkeypatch.setenv(worker.SECRET_VARIABLE, secret)
    with pytest.raises(SystemExit, match="2"):
        worker.main(arguments)
    errors = capsys.readouterr().err
    assert complaint in errors
    assert SECRET not in errors


def test_a_port_in_use_is_named(cluster, monkeypatch, capsys):
    monkeypatch.setenv(worker.SECRET_VARIABLE, SECRET)
    with pytest.raises(SystemExit):
        worker.main(["--port", cluster.address(0).split(":")[1]])
    assert f"cannot listen at {cluster.address(0)}" in capsys.readouterr().err


def test_a_fork_is_told_that_it_cannot_use_its_parents_sessions(python):
    script = """if True:
        import os, reference_runtime as rr
        ctx = rr.Context(gpus=0, cluster=rr.LocalCluster())
        x = ctx.tensor(7, ctx.devices()[-1])
        if not os.fork():
            try:
                x.numpy()
            except rr.FailedPreconditionError as error:
                print(error, flush=True)
            os._exit(0)
        os.wait()
        print(x.numpy())
    """
    output, _ = python("-c", script).communicate(timeout=120)
    assert output.endswith("did not survive a fork; make a new context\n7\n")


@pytest.mark.parametrize("typed", ["\ufeffhost:2222\r\n", " HOST:2222/ "])
def test_an_address_is_read_as_people_type_and_save_it(typed):
    assert rr.ClusterSpec([typed], secret="s" * 16).tasks == {0: "host:2222"}


def test_a_system_that_cannot_fork_is_told_another_way(monkeypatch):
    monkeypatch.delattr(os, "fork")
    with pytest.raises(rr.UnimplementedError, match=r"python -m reference_runtime\.worker"):
        rr.LocalCluster()
