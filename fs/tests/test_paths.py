"""The index of versions, against a dictionary."""

import random

from blockfs._versions.paths import PathTable


def test_names_agree_with_a_dictionary():
    choose = random.Random(0)
    names, model = PathTable(limit=8), {}
    for value in range(3000):
        name = "".join(choose.choices("ab/\U0010ffff", k=choose.randrange(4)))
        match choose.choice(["put"] * 9 + ["touch", "touch", "pop", "pop", "prefix"]):
            case "put":
                gone = [model.pop(name)] if name in model else []
                model[name] = value
                gone += [model.pop(oldest) for oldest in list(model)[:-8]]
                assert names.put(name, value) == gone
            case "touch" if name in model:
                model[name] = model.pop(name)
                names.touch(name)
            case "pop":
                assert names.pop(name) == ([model.pop(name)] if name in model else [])
            case "prefix":
                below = [model.pop(other) for other in sorted(model) if other.startswith(name)]
                assert names.pop_prefix(name) == below
        assert names.get(name) == model.get(name)
    assert names._sorted == sorted(model)
