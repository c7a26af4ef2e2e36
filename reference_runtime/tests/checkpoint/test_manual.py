import re
import runpy
from pathlib import Path

MANUAL = Path(__file__).parents[3] / "docs" / "checkpoints.md"


def test_the_code_in_the_checkpoint_manual_runs(tmp_path, monkeypatch, server):
    monkeypatch.chdir(tmp_path)
    blocks, names = re.findall(r"```python\n(.*?)```", MANUAL.read_text("utf-8"), re.DOTALL), {}
    for block in blocks:
        exec(block, names)

    assert blocks


def test_the_example_resumes_with_the_same_bits(server, capsys):
    runpy.run_path(str(MANUAL.parents[1] / "examples" / "resume_from_a_checkpoint.py"), run_name="__main__")
    out = capsys.readouterr().out
    undisturbed, resumed = map(float, re.findall(r"final loss (\S+)", out))

    assert re.search(r"step 47: .*task:1.*\nrestored gs://bucket/run/ckpt-40\n", out)
    assert out.endswith("6 faults struck; the same bits: True\n")
    assert undisturbed == resumed < 0.1
