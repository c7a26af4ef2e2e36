import inspect
import re
import runpy
from pathlib import Path

from blockfs import BlockFileSystem

ROOT = Path(__file__).parents[2]
MANUAL = (ROOT / "docs" / "blockfs.md").read_text("utf-8")


def test_the_code_in_the_manual_runs_and_its_assertions_hold():
    names = {}
    try:
        for block in re.findall(r"```python\n(.*?)```", MANUAL, re.DOTALL):
            exec(block, names)
    finally:
        names["server"].stop()
    assert names["cache"].stats().fetches


def test_the_manual_lists_every_option():
    table = MANUAL.split("\n## Options\n")[1].split("\n## ")[0]
    cells = " ".join(line.split("|")[1] for line in table.splitlines() if line.startswith("| `"))

    options = inspect.signature(BlockFileSystem.__init__).parameters.keys() - {"self", "common"}
    assert set(re.findall(r"`(\w+)`", cells)) == options


def test_the_example_shows_blockfs_refusing_to_mix_versions(capsys):
    runpy.run_path(str(ROOT / "examples" / "blockfs_overwrite.py"), run_name="__main__")

    assert "blockfs: b'AAAA' then ObjectChanged" in capsys.readouterr().out
