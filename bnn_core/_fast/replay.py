"""A small network's step keeps a GPU waiting for Python. A CUDA graph records its kernels once, and replays them."""

from collections import Counter
from collections.abc import Callable, Hashable, Iterator, Sequence
from contextlib import contextmanager
from typing import Any

import torch
from torch import Tensor

from .._support.scope import scoped

PLAIN_CALLS = 3  # before a recording, so that whatever a first call sets up is in place


class Replay:
    """Repeats work on a stream of its own, beside the caller's. Its noise is what `seeded(seed)` would give.

    Only kernels are replayed. So the work must not wait for the GPU, must keep its state in tensors that it
    changes in place, and must do the same whenever its `key` and the shapes of its inputs are the same.
    """

    def __init__(self, device: torch.device) -> None:
        self.device, self.generator = device, torch.Generator(device)
        self.stream = torch.cuda.Stream(device)  # a graph uses the cuBLAS workspace of the stream that recorded it
        self.inputs: dict[Hashable, list[Tensor]] = {}
        self.graphs: dict[Hashable, tuple[torch.cuda.CUDAGraph, Any]] = {}
        self.calls = Counter[Hashable]()

    def __call__(self, work: Callable[..., Any], inputs: Sequence[Tensor], seed: int, key: Hashable = None) -> Any:
        """`work` of copies of the `inputs`. The next call overwrites what it returns; read that inside `joined`."""
        shapes, caller = tuple(x.shape for x in inputs), torch.cuda.current_stream(self.device)
        if shapes not in self.inputs:
            self.inputs[shapes] = [torch.empty_like(x) for x in inputs]
        if apart := caller != self.stream:
            caller.wait_stream(self.stream)  # until the last call has read its inputs
        for ours, theirs in zip(self.inputs[shapes], inputs, strict=True):
            ours.copy_(theirs)
        self.generator.manual_seed(seed)
        if not apart:
            return self._run(work, self.inputs[shapes], (key, shapes))
        self.stream.wait_stream(caller)
        with torch.cuda.stream(self.stream):
            return self._run(work, self.inputs[shapes], (key, shapes))

    def _run(self, work: Callable[..., Any], inputs: list[Tensor], key: Hashable) -> Any:
        if key not in self.graphs:
            self.calls[key] += 1
            with scoped(seed=0, generators={self.device: self.generator}):
                if self.calls[key] <= PLAIN_CALLS:
                    return work(*inputs)
                graph = torch.cuda.CUDAGraph()
                graph.register_generator_state(self.generator)
                with torch.cuda.graph(graph, stream=self.stream):
                    outputs = work(*inputs)
            self.graphs[key] = graph, outputs
        graph, outputs = self.graphs[key]
        graph.replay()
        return outputs

    @contextmanager
    def joined(self) -> Iterator[None]:
        """Inside the block, the caller's own work joins this stream. At both its ends the GPU is idle."""
        torch.cuda.synchronize(self.device)
        try:
            with torch.cuda.stream(self.stream):
                yield
        finally:
            torch.cuda.synchronize(self.device)
