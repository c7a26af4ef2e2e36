import re
import runpy
from pathlib import Path

import pytest

pytest.importorskip("tensorflow", reason="TensorFlow is not installed")


def test_a_keras_network_gives_the_same_logits_from_its_checkpoint(capsys):
    runpy.run_path(str(Path(__file__).parents[2] / "examples" / "run_keras_model.py"), run_name="__main__")

    shown = re.search(r"accuracy (\S+)\nlargest logit (\S+), within (\S+) of Keras", capsys.readouterr().out)
    accuracy, largest, difference = map(float, shown.groups())
    assert accuracy > 0.9
    assert difference < 1e-5 * largest
