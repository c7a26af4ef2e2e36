import inspect
import re


def public_members(kind, package):
    """What a class's bases in `package` define. An attribute that a method sets has the value None."""
    found = {}
    for base in reversed(kind.__mro__):
        if base.__module__.startswith(package):
            assigned = re.findall(r"self\.(\w+)(?:: [^=\n]+)? = ", _source(base))
            found |= dict.fromkeys([*assigned, *inspect.get_annotations(base)]) | vars(base)
    return {name: value for name, value in found.items() if not name.startswith("_")}


def _source(kind):
    # The runtime's errors give the module that users import them from, which does not have their source.
    return "" if kind.__module__ == "reference_runtime" else inspect.getsource(kind)
