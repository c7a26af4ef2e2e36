import re
from pathlib import Path

MANUAL = Path(__file__).parents[3] / "docs" / "checkpoints.md"


def test_the_code_in_the_checkpoint_manual_runs(tmp_path, monkeypatch, server):
    monkeypatch.chdir(tmp_path)
    blocks, names = re.findall(r"```python\n(.*?)```", MANUAL.read_text("utf-8"), re.DOTALL), {}
    for block in blocks:
        exec(block, names)

    assert blocks
