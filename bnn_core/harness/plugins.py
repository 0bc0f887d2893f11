"""Methods that a user's file adds to an experiment's table."""

import hashlib
import inspect
import linecache
import sys
from dataclasses import replace
from pathlib import Path
from types import ModuleType

from .. import names
from ..paths import expanded
from . import methods
from .methods import Method
from .registry import get_experiment


def register(method: Method) -> None:
    """Add `method` to its experiment. The calling file's text becomes part of the identity of its runs."""
    experiment = get_experiment(method.experiment, plugins=False)
    rows = {str(arm): arm for arm in experiment.arms("paper", experiment.default_datasets[0])}
    method = replace(method, experiment=experiment.name, like=names.match("row for `like`", method.like, rows))
    taken = {"", *(names.key(arm.method) for arm in rows.values())}
    if set(method.name) & set(" ,()") or names.key(method.name) in taken:
        raise ValueError(f"a new method needs a name of its own, with no space, comma or bracket; got {method.name!r}")
    given, used = method.parts, experiment.methods[rows[method.like].method].parts
    if unused := [hook for hook in given if hook not in used]:
        raise ValueError(f"{method.like} has no {unused[0]} to replace; it has {', '.join(['settings', *used])}")
    if method.train:
        raise ValueError(f"a plug-in is trained as {method.like} is: give its parts, and no train")
    if not given and not method.settings:
        raise ValueError(f"{method.name} changes nothing, so it would record {method.like} under another name")
    file = inspect.stack(0)[1].filename
    linecache.checkcache(file)
    digest = hashlib.sha256("".join(linecache.getlines(file)).encode()).hexdigest()[:8]
    name = f"{method.experiment}/{method.name} "
    for earlier in [key for key in methods.PLUGGED if key.startswith(name)]:
        del methods.PLUGGED[earlier], methods.FILES[earlier]
    methods.PLUGGED[name + digest], methods.FILES[name + digest] = method, Path(file).resolve()


def load(path: str | Path) -> list[Method]:
    """Run a Python file, and return the methods that it registers."""
    path = expanded(path).resolve()
    module = ModuleType(f"bnn_plugin_{path.stem}")
    module.__file__, sys.modules[module.__name__] = str(path), module
    exec(compile(path.read_bytes(), path, "exec"), vars(module))  # an import could find the bytecode of before an edit
    if not (found := [methods.PLUGGED[key] for key in methods.FILES if methods.FILES[key] == path]):
        raise ValueError(f"{path} registers no method: it must call register(Method(...))")
    return found
