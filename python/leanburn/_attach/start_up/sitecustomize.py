"""Python runs this as it starts under `leanburn run`. It waits for a training, and imports nothing until there is one.

Any Python may run it, so it has no syntax that an old one lacks, and its annotations are comments.
"""

import os
import sys

_imported = {}  # type: dict[str, Any]


def _ours(name):  # type: (str) -> Any
    """That module of the package, or None if the script has leanburn itself or it cannot be loaded."""
    if name not in _imported and (_imported or "leanburn" not in sys.modules):
        _imported[name] = None
        # The script may have dropped the launcher's folder from its path, or have another leanburn before it.
        sys.path.insert(0, _FOLDER)
        try:
            _imported[name] = __import__("leanburn." + name, fromlist=["_"])
        except (AttributeError, ImportError, OSError, SyntaxError):
            return None
        finally:
            sys.path.remove(_FOLDER)
    return _imported.get(name)


def _watch_optimizers(module):  # type: (Any) -> None
    # The hook must not fail in a torch that is older than 2.3.
    is_compiling = module.compiler.is_compiling

    def hook(method):  # type: (str) -> Any
        def tell(optimizer, *_):  # type: (Any, Any) -> None
            # A compiled step must stay one graph.
            steps = None if is_compiling() else _ours("_attach.optimizer_steps")
            if steps:
                getattr(steps.PLAIN_LOOP, method)(optimizer)

        return tell

    sys.modules["torch.optim.optimizer"].register_optimizer_step_pre_hook(hook("before_step"))
    sys.modules["torch.optim.optimizer"].register_optimizer_step_post_hook(hook("after_step"))


def _tell(owner, function, trainers):  # type: (Any, str, str) -> None
    """Sends the calls of the function that runs a trainer's callbacks through our module for such `trainers`."""
    native = getattr(owner, function)

    @sys.modules["functools"].wraps(native)  # type: ignore[untyped-decorator]
    def call(caller, event, *arguments, **options):  # type: (Any, str, Any, Any) -> Any
        module = _ours(trainers) if event in ("on_train_begin", "on_fit_start") else _imported.get(trainers)
        if module:
            return module.pass_on(native, caller, event, *arguments, **options)
        return native(caller, event, *arguments, **options)

    setattr(owner, function, call)


def _resize(module):  # type: (Any) -> None
    """Lets the launcher set the batch size of Hugging Face's Trainer, if the job has a goal."""
    native = module.Trainer._inner_training_loop

    @sys.modules["functools"].wraps(native)  # type: ignore[untyped-decorator]
    def loop(trainer, *arguments, **options):  # type: (Any, Any, Any) -> Any
        sizes = _ours("_trainers.transformers_size")
        return sizes.train(native, trainer, *arguments, **options) if sizes else native(trainer, *arguments, **options)

    if '"resize":[' in os.environ.get("LEANBURN_RUN", ""):
        module.Trainer._inner_training_loop = loop


_WATCHED = {
    "transformers.trainer": _resize,
    "torch": _watch_optimizers,
    "transformers.trainer_callback": lambda module: _tell(
        module.CallbackHandler, "call_event", "_trainers.transformers"
    ),
    "lightning.pytorch.trainer.call": lambda module: _tell(module, "_call_callback_hooks", "_trainers.lightning"),
    "pytorch_lightning.trainer.call": lambda module: _tell(module, "_call_callback_hooks", "_trainers.lightning"),
}  # type: dict[str, Any]


class _Finder:
    """Finds nothing itself. It has a watched module's function called once that module has been imported."""

    def find_spec(self, name, path=None, target=None):  # type: (str, Any, Any) -> Any
        if name not in _WATCHED:
            return None
        others = sys.meta_path[sys.meta_path.index(self) + 1 :]
        found = (finder.find_spec(name, path, target) for finder in others if hasattr(finder, "find_spec"))
        spec = next((spec for spec in found if spec is not None), None)  # type: Any
        loader = getattr(spec, "loader", None)  # type: Any
        # Only the loader of a source file is one module's own.
        if type(loader).__name__ != "SourceFileLoader":
            return spec

        def exec_module(module):  # type: (Any) -> None
            del loader.exec_module
            loader.exec_module(module)
            _watch(name, module)

        loader.exec_module = exec_module
        return spec

    def find_distributions(self, *_, **__):  # type: (Any, Any) -> tuple[()]
        return ()

    def invalidate_caches(self):  # type: () -> None
        pass


def _watch(name, module):  # type: (str, Any) -> None
    try:
        _WATCHED.pop(name)(module)
    except (AttributeError, KeyError, TypeError):
        # A version that lacks a name is measured as a whole.
        return


def _run_the_users():  # type: () -> None
    """Imports the `sitecustomize` that this one hides. That takes its place, if there is one."""
    sys.path[:] = [path for path in sys.path if os.path.abspath(path) != _HERE]
    ours = sys.modules.pop(__name__)
    try:
        __import__(__name__)
    except ImportError as error:
        if getattr(error, "name", __name__) != __name__:
            raise
    finally:
        sys.modules.setdefault(__name__, ours)


_HERE = os.path.dirname(os.path.abspath(__file__))
_FOLDER = os.path.abspath(os.path.join(_HERE, "../../.."))
TYPE_CHECKING = False
if TYPE_CHECKING:
    from typing import Any  # noqa: F401 (the comments use it)

if sys.version_info >= (3, 9) and ("LEANBURN_SOCKET" in os.environ or "LEANBURN_NODES" in os.environ):
    sys.meta_path.insert(0, _Finder())
_run_the_users()
