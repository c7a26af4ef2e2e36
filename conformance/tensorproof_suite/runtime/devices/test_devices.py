"""Listing devices, and the names that select one."""

import re

from tensorproof import Code
from tensorproof.checks import expect, expect_equal
from tensorproof_suite.runtime._support.cases import Clause, cases
from tensorproof_suite.runtime._support.data import matrix

FULL_NAME = re.compile(
    r"/job:(?P<job>[A-Za-z]\w*)/replica:(?P<replica>\d+)/task:(?P<task>\d+)/device:[A-Za-z]\w*:(?P<index>\d+)"
)

DEV_01 = Clause(
    "DEV-01",
    """A new context lists at least one device, each under a name of its own that is not empty. The list stays
    the same, and can still be read once the context is closed.""",
    basic=True,
)
each_cpu = cases("cpus, index", {"only_cpu": (1, 0), "first_cpu": (2, 0), "second_cpu": (2, 1)})


def spell(template, name):
    """Fill a template with the fields of a full name."""
    fields = FULL_NAME.fullmatch(name)
    expect(fields, expected="a full device name", got=name)
    return template.format(**fields.groupdict())


def check_runs_on(runtime, template, index):
    device = runtime.cpu(index)
    runtime.check("Identity", [matrix()], matrix(), device=spell(template, device), on=device)


def check_copies_to(runtime, template, index):
    device = runtime.cpu(index)
    runtime.expect(runtime.copy_to(runtime.upload(matrix()), spell(template, device)), matrix(), on=device)


@DEV_01
def test_devices_are_listed(runtime):
    names = list(runtime.devices())
    expect(names and all(names) and len(set(names)) == len(names), expected="distinct names", got=names)
    expect_equal(list(runtime.devices()), names)


@DEV_01
def test_list_outlives_context(runtime):
    listed = runtime.devices()
    names = list(listed)
    runtime.close()
    expect_equal(list(listed), names, call="devices(), read after close()")


@Clause(
    "DEV-02a",
    """Devices are listed by full name, /job:J/replica:R/task:T/device:TYPE:N. A context with n CPUs lists
    CPU:0 to CPU:n-1 in one task, and no other CPU.""",
)
@cases("cpus", {"one": 1, "two": 2, "five": 5})
def test_cpus_are_listed_by_full_name(runtime, cpus):
    names = runtime.open(cpus=cpus).devices()
    expect(all(FULL_NAME.fullmatch(name) for name in names), expected="full names", got=names)
    listed = sorted(name for name in names if "/device:CPU:" in name)
    task = names[0].partition("/device:")[0]
    expect_equal(listed, [f"{task}/device:CPU:{index}" for index in range(cpus)])


@Clause(
    "DEV-02b",
    """A device's incarnation is an integer that stays the same, and differs between devices and between
    contexts.""",
)
@cases("cpus", {"one_cpu": 1, "two_cpus": 2})
def test_incarnations_differ(runtime, cpus):
    contexts = [runtime.open(cpus=cpus), runtime.open(cpus=cpus)]
    first, again = (
        [context.optional("incarnation", name) for context in contexts for name in context.devices()]
        for _ in range(2)
    )
    expect(all(isinstance(number, int) for number in first), expected="integers", got=first)
    expect(len(set(first)) == len(first), expected="a different number for each device", got=first)
    expect_equal(again, first)


@Clause(
    "DEV-03",
    """In the name of an op's device, fields come in any order, * leaves one open, and /cpu:N stands for
    /device:CPU:N.""",
)
@cases(
    "template",
    {
        "reordered": "/device:CPU:{index}/task:{task}/job:{job}/replica:{replica}",
        "open_fields": "/job:*/replica:*/task:*/device:CPU:{index}",
        "short_type": "/job:{job}/replica:{replica}/task:{task}/cpu:{index}",
    },
)
@each_cpu
def test_spellings_of_a_name(runtime, cpus, index, template):
    check_runs_on(runtime.open(cpus=cpus), template, index)


@Clause("DEV-04", "An op whose device name does not parse is INVALID_ARGUMENT, even under soft placement.")
@cases("soft", {"strict": False, "soft": True})
@cases(
    "name",
    {
        "one_word": "foobar",
        "numeric_job": "/job:123/device:CPU:0",
        "negative_replica": "/replica:-1/device:CPU:0",
        "negative_task": "/task:-2/device:CPU:0",
        "negative_index": "/device:CPU:-1",
        "word_for_index": "/device:CPU:first",
        "unknown_field": "/bar:3",
        "trailing_text": "/device:CPU:0/extra",
    },
)
def test_malformed_name(runtime, name, soft):
    runtime.open(soft_placement=soft).refuses("Identity", [matrix()], device=name)


@Clause(
    "DEV-05",
    """A name matches a device only if every field that it sets is equal there. An op whose device differs
    from a listed one in just one field is INVALID_ARGUMENT.""",
)
@cases(
    "template",
    {
        "job": "/job:{job}x/replica:{replica}/task:{task}/device:CPU:0",
        "replica": "/job:{job}/replica:1{replica}/task:{task}/device:CPU:0",
        "task": "/job:{job}/replica:{replica}/task:1{task}/device:CPU:0",
        "type": "/job:{job}/replica:{replica}/task:{task}/device:ABACUS:0",
        "index": "/job:{job}/replica:{replica}/task:{task}/device:CPU:10",
    },
)
def test_one_field_differs(runtime, template):
    runtime.refuses("Identity", [matrix()], device=spell(template, runtime.cpu()))


DEV_06 = Clause(
    "DEV-06",
    """An op runs on the device that a full or partial name selects, and on the first if several CPUs match. A
    bare CPU:N either selects that CPU or is INVALID_ARGUMENT.""",
)
FULL = "/job:{job}/replica:{replica}/task:{task}/device:CPU:{index}"
PARTIAL = {"short": "/cpu:{index}", "with_task": "/task:{task}/device:CPU:{index}"}


@DEV_06
@cases("template", {"full": FULL, "device_only": "/device:CPU:{index}", **PARTIAL})
@each_cpu
def test_op_on_named_cpu(runtime, cpus, index, template):
    check_runs_on(runtime.open(cpus=cpus), template, index)


@DEV_06
@cases(
    "template", {"any_index": "/device:CPU:*", "any_index_short": "/cpu:*", "with_job": "/job:{job}/cpu:*"}
)
def test_op_on_first_match(runtime, template):
    check_runs_on(runtime.open(cpus=2), template, 0)


@DEV_06
@cases("index", {"one": 1, "ten": 10})
def test_op_among_many_cpus(runtime, index):
    """One's name begins with the other's."""
    check_runs_on(runtime.open(cpus=11), FULL, index)


@DEV_06
def test_op_on_job(runtime):
    info = runtime.describe(runtime.run("Identity", [matrix()], device=spell("/job:{job}", runtime.cpu())))
    expect(info.device in runtime.devices(), expected="a listed device", got=info.device)


@DEV_06
@each_cpu
def test_op_on_bare_name(runtime, cpus, index):
    runtime = runtime.open(cpus=cpus)
    with runtime.may_refuse(Code.INVALID_ARGUMENT):
        check_runs_on(runtime, "CPU:{index}", index)


DEV_07 = Clause(
    "DEV-07",
    """A copy takes a device's full name, /device:CPU:N or CPU:N. Another partial name either selects the
    device that it matches or is INVALID_ARGUMENT.""",
)


@DEV_07
@cases("template", {"full": FULL, "device_only": "/device:CPU:{index}", "bare": "CPU:{index}"})
@each_cpu
def test_copy_to_alias(runtime, cpus, index, template):
    check_copies_to(runtime.open(cpus=cpus), template, index)


@DEV_07
@cases("template", PARTIAL)
def test_copy_to_partial_name(runtime, template):
    runtime = runtime.open(cpus=2)
    with runtime.may_refuse(Code.INVALID_ARGUMENT):
        check_copies_to(runtime, template, 1)
