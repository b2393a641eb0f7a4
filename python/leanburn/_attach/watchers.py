"""Times what a loop has torch do beside its steps. Nothing is imported, and no fault in here reaches the script."""

from __future__ import annotations

import contextlib
import os
import sys
from collections.abc import Callable, Iterator
from threading import get_ident
from time import perf_counter
from typing import Any

from .._client.errors import Contained
from .._client.loop import Loop
from .._client.patches import wrapped

# Every save of tensors passes through one of these, however the script has imported it.
_SAVERS = {"safetensors.torch": "serialize_file", "torch.distributed.checkpoint": "save"}
# `torch.save` writes inside this context, which is watched from before it empties the file.
_WRITER = "torch.serialization", "_open_zipfile_writer"


def torch_gpus() -> list[int]:
    """The GPUs on which torch holds memory. Waiting for any other would give it a context."""
    cuda = getattr(sys.modules.get("torch"), "cuda", None)
    if cuda is None or not cuda.is_initialized():
        return []
    try:
        return [device for device in range(cuda.device_count()) if cuda.memory_reserved(device)]
    except RuntimeError:
        # A pluggable allocator keeps no statistics.
        return [cuda.current_device()]


def is_capturing() -> bool:
    """Whether this thread is recording a CUDA graph."""
    cuda = sys.modules["torch"].cuda
    return bool(cuda.is_initialized() and cuda.is_current_stream_capturing())


def on_this_thread() -> Callable[[], bool]:
    """Gives a test for a call that is worth watching: this thread's, neither compiled nor in an error's handler."""
    place = (os.getpid(), get_ident())
    return lambda: not _is_compiling() and (os.getpid(), get_ident()) == place and sys.exc_info()[1] is None


@contextlib.contextmanager
def saves(around: Callable[[], contextlib.AbstractContextManager[None]], *others: tuple[Any, str]) -> Iterator[None]:
    """Has each save of tensors run inside `around()`, or else each call of the `others`."""
    is_ours = on_this_thread()

    @contextlib.contextmanager
    def watched() -> Iterator[None]:
        stack = contextlib.ExitStack()
        with Contained():
            stack.enter_context(around() if is_ours() else contextlib.nullcontext())
        try:
            yield
        finally:
            with Contained():
                stack.close()

    def save(native: Callable[..., Any], /, *arguments: Any, **options: Any) -> Any:
        with watched():
            return native(*arguments, **options)

    @contextlib.contextmanager
    def write(native: Callable[..., Any], /, *arguments: Any, **options: Any) -> Iterator[Any]:
        with watched(), native(*arguments, **options) as writer:
            yield writer

    with contextlib.ExitStack() as patches:
        for owner, name in others or [(sys.modules.get(module), name) for module, name in _SAVERS.items()]:
            patches.enter_context(wrapped(owner, name, save))
        if not others:
            patches.enter_context(wrapped(sys.modules.get(_WRITER[0]), _WRITER[1], write))
        yield


def generations(
    around: Callable[[], contextlib.AbstractContextManager[None]],
) -> contextlib.AbstractContextManager[None]:
    """Has each `generate` of transformers run inside `around()`."""
    return saves(
        around, (getattr(sys.modules.get("transformers.generation.utils"), "GenerationMixin", None), "generate")
    )


def fetches(
    begin: Callable[[], bool],
    note_wait: Callable[[float], None],
    end: Callable[[Any, bool], None] = lambda _loader, _has_batch: None,
) -> contextlib.AbstractContextManager[None]:
    """Calls `begin` before each batch that a DataLoader gives. If that says it is for training, its wait is noted.

    `end` then gets the loader's iterator, and whether that has given a batch.
    """
    is_ours, depth = on_this_thread(), 0

    def fetch(native: Callable[..., Any], loader: Any) -> Any:
        nonlocal depth
        # A dataset may have a loader of its own.
        if not is_ours() or depth:
            return native(loader)
        is_timed = has_batch = False
        with Contained():
            is_timed = begin()
        asked_at, depth = perf_counter(), 1
        try:
            batch, has_batch = native(loader), True
            return batch
        finally:
            depth = 0
            with Contained():
                if is_timed and not _is_gpu_busy():
                    note_wait(perf_counter() - asked_at)
                end(loader, has_batch)

    return wrapped(
        getattr(sys.modules.get("torch.utils.data.dataloader"), "_BaseDataLoaderIter", None), "__next__", fetch
    )


class Precision:
    """Tells the command which numbers the layers compute in, from their outputs between two calls of `look`."""

    def __init__(self, loop: Loop) -> None:
        self._loop, self._has_looked = loop, False
        self._hook: Any = None
        self._sizes: set[int] = set()

    def look(self) -> None:
        self.close()
        sizes, self._sizes = self._sizes, set()
        with Contained():
            if min(sizes, default=8) < 8:
                matmul = sys.modules["torch"].backends.cuda.matmul
                has_tf32 = getattr(matmul, "fp32_precision", None) == "tf32" or matmul.allow_tf32
                self._loop.describe(precision="half" if min(sizes) < 4 else "tf32" if has_tf32 else "f32")
            # A hook would have a compiled model compiled again.
            counters = getattr(sys.modules.get("torch._dynamo.utils"), "counters", {})
            if not self._has_looked and not counters.get("stats", {}).get("unique_graphs"):
                self._hook = sys.modules["torch.nn.modules.module"].register_module_forward_hook(self._note)
        self._has_looked = True

    def close(self) -> None:
        hook, self._hook = self._hook, None
        if hook is not None:
            hook.remove()

    def _note(self, _module: Any, _inputs: Any, output: Any) -> None:
        if not _is_compiling() and isinstance(output, sys.modules["torch"].Tensor) and output.dtype.is_floating_point:
            self._sizes.add(output.dtype.itemsize)


def _is_compiling() -> bool:
    compiler = getattr(sys.modules.get("torch"), "compiler", None)
    return compiler is not None and hasattr(compiler, "is_compiling") and bool(compiler.is_compiling())


def _is_gpu_busy() -> bool:
    """Whether this thread's stream still has work, so that the GPU has not been kept waiting."""
    cuda, gpus = sys.modules["torch"].cuda, torch_gpus()
    return bool(gpus) and not is_capturing() and cuda.current_device() in gpus and not cuda.current_stream().query()
