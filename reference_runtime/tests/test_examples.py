import re
import runpy
from pathlib import Path

from reference_runtime.ops.definition import OPS

ROOT = Path(__file__).parents[2]
MANUAL = ROOT / "docs" / "runtime.md"


def test_the_example_network_learns(capsys):
    runpy.run_path(str(ROOT / "examples" / "train_network.py"), run_name="__main__")
    first, *_, last = re.findall(r"loss (\S+) .* accuracy (\S+)", capsys.readouterr().out)
    assert float(first[1]) < 0.6
    assert float(last[1]) > 0.95
    assert float(last[0]) < float(first[0]) / 10


def test_the_code_in_the_manual_does_what_its_comments_say():
    names, checked = {}, 0
    for block in re.findall(r"```python\n(.*?)```", MANUAL.read_text("utf-8"), re.DOTALL):
        for line in block.splitlines():
            code, _, shown = line.partition("# -> ")
            if shown:
                assert repr(eval(code, names)) == shown, line
                checked += 1
            else:
                exec(line, names)
    assert checked


def test_the_manual_lists_every_op_once():
    table = MANUAL.read_text("utf-8").split("\n## Ops\n")[1].split("\n## ")[0]
    cells = [line.split("|")[1] for line in table.splitlines() if line.startswith("| `")]
    assert sorted(re.findall(r"`(\w+)`", " ".join(cells))) == sorted(OPS)
