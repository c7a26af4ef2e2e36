import pytest

import reference_runtime as rr
from reference_runtime import DeviceName

FULL = "/job:foo_bar/replica:1/task:2/device:GPU:3"


@pytest.mark.parametrize(
    ("text", "fields", "printed"),
    [
        (FULL, ("foo_bar", 1, 2, "GPU", 3), FULL),
        ("/device:GPU:3/task:2/job:foo_bar/replica:1", ("foo_bar", 1, 2, "GPU", 3), FULL),
        ("/job:*/replica:*/task:0/device:*:*", (None, None, 0, None, None), "/task:0"),
        ("/cpu:3", (None, None, None, "CPU", 3), "/device:CPU:3"),
        ("CPU:3", (None, None, None, "CPU", 3), "/device:CPU:3"),
        ("gpu:0", (None, None, None, "GPU", 0), "/device:GPU:0"),
        ("/device:CUSTOM", (None, None, None, "CUSTOM", None), "/device:CUSTOM:*"),
        ("/device:*:1", (None, None, None, None, 1), "/device:*:1"),
        ("/", (), ""),
        ("", (), ""),
    ],
)
def test_a_name_parses_and_prints_back(text, fields, printed):
    name = DeviceName.parse(text)
    assert name == DeviceName(*fields) == DeviceName.parse(printed)
    assert str(name) == printed


@pytest.mark.parametrize(
    "text",
    [
        "foobar",
        "CPU",
        "/job:123",
        "/replica:-1",
        "/task:-2",
        "/bar:3",
        FULL + "/extra",
        FULL + "/",
        "//",
        "/cpu:0\n",
        "/task:0/task:1",
        "/cpu:0/device:CPU:1",
        "/task:\N{SUPERSCRIPT TWO}",
        "/task:" + "9" * 50,
        "/job:" + "a" * 2000,
        0,
        b"/",
    ],
    ids=lambda text: ascii(text)[:60],
)
def test_a_malformed_name_is_refused(text):
    with pytest.raises(rr.InvalidArgumentError, match="malformed device name"):
        DeviceName.parse(text)


@pytest.mark.parametrize(
    ("spec", "matches"),
    [
        ("", True),
        ("/gpu:*", True),
        ("/task:2", True),
        (FULL, True),
        ("/cpu:*", False),
        ("/task:0", False),
        ("GPU:0", False),
    ],
)
def test_a_spec_matches_if_each_field_that_it_sets_does(spec, matches):
    assert DeviceName.parse(spec).matches(DeviceName.parse(FULL)) is matches


def test_the_address_space_is_the_process():
    assert str(DeviceName.parse(FULL).address_space) == "/job:foo_bar/replica:1/task:2"


@pytest.mark.parametrize("name", ["CPU:1", "cpu:1", "/cpu:1", "/device:CPU:1", "/task:0/device:CPU:1"])
def test_any_spelling_names_the_device_everywhere(ctx, name):
    x = ctx.tensor(1.0)
    made = [
        ctx.tensor(1, name),
        x.to(name),
        ctx.variable(1, device=name),
        *ctx.execute("Neg", [x], device=name),
    ]
    assert {value.device for value in made} == {ctx.devices()[1]}


@pytest.mark.parametrize("name", ["/device:CPU:*", "/job:localhost"])
def test_a_copy_needs_one_device(ctx, name):
    with pytest.raises(rr.InvalidArgumentError, match="does not name one device"):
        ctx.tensor(1).to(name)


def test_a_whole_name_is_not_taken_for_a_job():
    with pytest.raises(rr.InvalidArgumentError, match=r"DeviceName\.parse"):
        rr.DeviceName("CPU:0")
