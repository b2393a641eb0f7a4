"""The private names of torch that tuning a network rests on. Where a version lacks one, calls run as written."""

from __future__ import annotations

import collections
import contextlib
import functools
import sys
from collections.abc import Callable, Iterator
from typing import Any

import torch
from torch.utils import _pytree

CALL = "_call_impl"
"""The method behind a call of a module. Unlike `forward`, no script, trace or copy of the module holds it."""
frame_callback = torch._C._dynamo.eval_frame.get_eval_frame_callback
"""It gives something inside a compiled function, even where that has fallen back to Python."""
_HOOKS = ("forward_hooks", "forward_pre_hooks", "backward_hooks", "backward_pre_hooks")


def origins(function: Any) -> list[str]:
    """The modules that a function's code is from, with its wrappers' first."""
    function = getattr(function, "__func__", function)
    if isinstance(function, functools.partial):
        own = origins(function.func)
    else:
        own = [getattr(function, "__globals__", {}).get("__name__") or type(function).__module__]
    return own + origins(function.__wrapped__) if hasattr(function, "__wrapped__") else own


def stranger(function: Any, packages: tuple[str, ...]) -> str | None:
    """The first of a function's modules that is in none of these packages."""
    return next((name for name in origins(function) if not {name, name.partition(".")[0]} & set(packages)), None)


def hook_tables(module: Any = None) -> list[dict[int, Any]]:
    """Those of a module, or with none those that hold for every module."""
    fields, prefix = (vars(torch.nn.modules.module), "_global_") if module is None else (vars(module), "_")
    return [fields[prefix + kind] for kind in _HOOKS]


def gradient_hooks(parameters: list[Any]) -> list[dict[int, Any]]:
    """The tables of hooks that these parameters have."""
    return [table for one in parameters for table in (one._backward_hooks, one._post_accumulate_grad_hooks) if table]


def children(module: Any) -> dict[str, Any]:
    return module._modules  # type: ignore[no-any-return]


def version(tensor: Any) -> int:
    """How often a tensor has been changed in place."""
    return int(tensor._version)


def norms(tensors: list[Any]) -> Any:
    """Their norms in one tensor, in few kernels and in at least 32 bits."""
    kind = torch.float64 if any(one.dtype == torch.float64 for one in tensors) else torch.float32
    with torch.no_grad():
        return torch.stack([one.to(tensors[0].device) for one in torch._foreach_norm(tensors, 2, kind)]).nan_to_num()


def is_compiled(module: Any) -> bool:
    forward = vars(module).get("forward")
    is_wrapped = forward is not None and "torch._dynamo.eval_frame" in origins(forward)
    return is_wrapped or module._compiled_call_impl is not None or type(module).__name__ == "OptimizedModule"


def is_replayed() -> bool:
    """Whether torch records this call or computes it twice, so that it must take the same course each time."""
    try:
        with torch.autograd.graph.disable_saved_tensors_hooks(""):
            pass
    except RuntimeError:
        return True
    is_traced = torch._C._get_tracing_state() or frame_callback() or torch._C._len_torch_dispatch_stack()
    is_captured = torch.cuda.is_initialized() and torch.cuda.is_current_stream_capturing()
    is_in_backward = torch._C._current_graph_task_id() != -1
    return bool(is_traced or is_captured or is_in_backward or torch._C._are_functorch_transforms_active())


def is_whole_backward() -> bool:
    """Whether this backward pass adds to every parameter's gradient, as `torch.autograd.grad` does not."""
    return bool(torch.autograd._is_checkpoint_valid())


def has_static_graph() -> bool:
    """Whether the call comes from a DistributedDataParallel that expects the same graph in every step."""
    return bool(getattr(torch.nn.parallel.DistributedDataParallel._active_ddp_module, "static_graph", False))


def random_states() -> tuple[bytes, ...]:
    """That of the host's generator, and of this process's GPU."""
    states = [torch.get_rng_state(), *([torch.cuda.get_rng_state()] if torch.cuda.is_initialized() else [])]
    return tuple(state.numpy().tobytes() for state in states)


def set_random_states(states: tuple[bytes, ...]) -> None:
    for put, state in zip((torch.set_rng_state, torch.cuda.set_rng_state), states):
        put(torch.frombuffer(bytearray(state), dtype=torch.uint8))


def has_tf32(*, with_convolutions: bool = False) -> bool:
    """cuDNN's convolutions have it by default."""
    # Once the newer of the two switches has been set, reading the older one raises.
    backends = torch.backends.cuda.matmul, torch.backends.mkldnn
    is_set = any(getattr(one, "fp32_precision", None) == "tf32" for one in backends)
    return with_convolutions or is_set or bool(backends[0].allow_tf32)


def leaves(tree: Any) -> list[Any]:
    """All that its tuples, lists, dicts and libraries' outputs hold."""
    return _pytree.tree_leaves(tree)  # type: ignore[no-any-return]


def tensors_in(tree: Any) -> list[Any]:
    return list(filter(torch.is_tensor, leaves(tree)))


def map_tensors(function: Callable[[Any], Any], tree: Any) -> Any:
    return _pytree.tree_map_only(torch.Tensor, function, tree)


def form_of(tree: Any) -> Callable[[Any], Any]:
    """Gives a function that makes the same tree with other tensors. It holds none of these."""
    found, form = _pytree.tree_flatten(tree)
    others = [... if torch.is_tensor(one) else one for one in found]

    def filled(tensors: Any) -> Any:
        given = iter(tensors)
        return _pytree.tree_unflatten([next(given) if one is ... else one for one in others], form)

    return filled


def is_dense(tensor: Any) -> bool:
    return tensor.layout == torch.strided and not tensor.is_nested


def attention_arguments(node: Any) -> dict[str, Any]:
    """Those of the call of a fused attention kernel that has made this node."""
    saved = {name: getattr(node, f"_saved_{name}") for name in ("query", "key", "value", "dropout_p", "is_causal")}
    has_groups = saved["query"].shape[-3] != saved["key"].shape[-3]
    return {**saved, "attn_mask": getattr(node, "_saved_attn_bias", None), "enable_gqa": has_groups}


def attention_kernel(arguments: dict[str, Any]) -> int:
    """The `SDPBackend` that torch would now take for them."""
    return int(torch._fused_sdp_choice(**arguments))


def compiled_graphs() -> int:
    """How many graphs `torch.compile` has made in this process."""
    counters = getattr(sys.modules.get("torch._dynamo.utils"), "counters", {})
    return int(counters.get("stats", {}).get("unique_graphs", 0))


@contextlib.contextmanager
def keeping_validation() -> Iterator[None]:
    """The first use of the compiler turns off the checks of a distribution's arguments, for the whole process."""
    before = torch.distributions.Distribution._validate_args
    try:
        yield
    finally:
        torch.distributions.Distribution.set_default_validate_args(before)


def compiling_blocks() -> Any:
    """In this context one function may have a graph for each kind of block, and DDP does not cut them up."""
    import torch._dynamo

    return torch._dynamo.config.patch(cache_size_limit=256, optimize_ddp=False)


@contextlib.contextmanager
def evaluating(modules: list[Any]) -> Iterator[None]:
    """Turns these modules' dropout off for a while."""
    training = [one for one in modules if one.training]
    try:
        for one in training:
            one.training = False
        yield
    finally:
        for one in training:
            one.training = True


def is_batch_norm(module: Any) -> bool:
    return isinstance(module, torch.nn.modules.batchnorm._BatchNorm)


def nodes(*tensors: Any, until: Any = ()) -> Iterator[Any]:
    """The operations that have made some tensors from those in `until`, the last ones first."""
    queue, seen = collections.deque(one.grad_fn for one in tensors), {None, *(one.grad_fn for one in until)}
    while queue:
        if (node := queue.popleft()) not in seen:
            seen.add(node)
            queue.extend(earlier for earlier, _ in node.next_functions)
            yield node


def collectives() -> collections.Counter[Any]:
    """How many calls to other ranks this process has begun, in each process group."""
    counts: collections.Counter[Any] = collections.Counter()
    for group in torch.distributed.distributed_c10d._world.pg_map if torch.distributed.is_available() else ():
        with contextlib.suppress(RuntimeError):
            counts[id(group)] = group._get_sequence_number_for_group()
    return counts


def can_drive(parallel: Any) -> bool:
    """Whether this DistributedDataParallel has all that the next two functions use."""
    is_special = getattr(parallel, "mixed_precision", None) or getattr(parallel, "_delay_all_reduce_params", ())
    return (
        not (is_special or parallel.static_graph)
        and hasattr(parallel, "_pre_forward")
        and hasattr(parallel, "_post_forward")
    )


def begin_forward(parallel: Any) -> None:
    """Does what DistributedDataParallel does before a forward pass, with the same collectives."""
    parallel._pre_forward(None)
    parallel.require_forward_param_sync = torch.is_grad_enabled() and parallel.require_backward_grad_sync


def end_forward(parallel: Any, loss: Any) -> Any:
    """Does what DistributedDataParallel does after a forward pass, so that the backward pass reduces."""
    return parallel._post_forward(loss)
