"""Compiles a graph for a device, and runs it without returning to the host."""

from collections.abc import Callable, Collection, Iterator, Mapping, Sequence
from contextlib import contextmanager
from dataclasses import dataclass
from functools import partial
from typing import NamedTuple

import numpy as np

from ..core.arrays import Array, Arrays, as_bytes
from ..core.faults import NO_REPORTS, Reports, merged, raise_faults
from ..core.op import Instance, Storages
from ..core.plan import Dispatch, Step
from ..core.program import Commands, Program
from ..core.splitting import ceil_div
from ..core.tensor import Storage, Tensor, allocate, view_of
from ..host.progress import Advance, Progress, reporting, work_per_step
from ..host.results import ResultQueue
from ..host.sources import new_result, store, upload
from .graph import Graph, Node, Ref, Slot
from .memory import Layout, Use
from .passes import optimized
from .weights import Weights

Bindings = list[tuple[Storages, Commands]]  # one entry for each compiled node
# A job of a single run reports at least so many steps.
LEAST_STEPS = 100


class Steps(NamedTuple):
    """How one run reports its progress: in `total` equal shares of its work.

    Attributes:
        advance: Counts steps once the device has done what is enqueued so far.
        at_once: Counts steps now.
    """

    total: int
    advance: Advance
    at_once: Advance


@dataclass
class CompiledNode:
    """A node with its compiled program and its buffers.

    Attributes:
        instance: The program, with its packed weights.
        constants: The storage of each constant operand, by name.
        slots: The slots of the other operands, the results and the scratch buffers, by name.
        written: The names of the slots that the node writes.
    """

    instance: Instance
    constants: Storages
    slots: dict[str, Slot]
    written: Collection[str]

    @property
    def use(self) -> Use:
        """The slots that the node reads and writes."""
        reads = [slot for name, slot in self.slots.items() if name not in self.written]
        return Use(reads, [self.slots[name] for name in self.written])

    def bind(self, memory: Mapping[Slot, Storage]) -> tuple[Storages, Commands]:
        """Return the node's storages by name, and its commands bound to them."""
        storages = {**self.constants, **{name: memory[slot] for name, slot in self.slots.items()}}
        return storages, self.instance.bind(storages)


class Executable:
    """A graph that is compiled for a device. Use it under the device's lock.

    Args:
        graph: The graph, before any pass.
        weights: The keeper of the network's constants, on the device to run on.
        remedy: The advice for a tensor that is too large for the device.

    Attributes:
        is_paused: Whether a run is waiting for the caller's function of progress to return.
    """

    def __init__(self, graph: Graph, weights: Weights, remedy: str = "") -> None:
        device = weights.device
        graph = optimized(graph, device, remedy)
        self.output_infos = graph.output_infos
        self._device, self._inputs, self._outputs = device, graph.inputs, graph.outputs
        # The shaders compile on other threads, while later nodes are planned and weights go up.
        programs = [node.op.program(device) for node in graph.nodes]
        self._constant_reports = NO_REPORTS
        self.nodes = self._compile_nodes(graph, programs, weights)
        finds_faults = any(node.instance.program.finds_faults for node in self.nodes)
        self._fault_log = device._fault_log if finds_faults else None
        uploads = Use((), [ref.slot for ref in graph.inputs.values()])
        uses = [uploads, *(node.use for node in self.nodes), Use(graph.output_slots, ())]
        self.layout = Layout(uses, device._manager.limits)
        self._bound: tuple[dict[Slot, Storage], Bindings] | None = None
        plans = [node.instance.program.plan for node in self.nodes]
        self._work = sum(_work_of(step) for plan in plans for step in plan.steps)
        self.is_paused = False
        refs = (ref for ref in graph.outputs.values() if isinstance(ref, Ref))
        self._results = {ref.slot: ref.info.nbytes for ref in refs}.items()

    def run(self, inputs: Mapping[str, Tensor | Array], steps: Steps | None = None) -> Arrays:
        """Run the graph on arrays or this device's Tensors, and return arrays.

        With `steps`, the run reports its progress.
        """
        (memory, reports), results = self._enqueue(inputs, {}, steps), {}
        for report in reports:  # They then share the wait for the first output.
            report.prefetch()
        for name, output in self._outputs.items():
            if isinstance(output, Ref):
                results[name] = new_result(output.info)
                store(view_of(memory[output.slot], output.info), results[name])
            else:
                results[name] = np.array(output)
        raise_faults(reports)
        return results

    def run_on_device(
        self, inputs: Mapping[str, Tensor | Array], steps: Steps | None = None
    ) -> dict[str, Tensor]:
        """Run the graph, and return Tensors without waiting. No later run overwrites them."""
        device = self._device
        fresh = {slot: Storage(device, device._manager.allocate(n)) for slot, n in self._results}
        memory, reports = self._enqueue(inputs, fresh, steps)
        for storage in fresh.values():
            storage.reports = reports
        for name, given in inputs.items():
            # An input may be an output too.
            if (slot := self._inputs[name].slot) in fresh and isinstance(given, Tensor):
                memory[slot] = given.astype(given.dtype)._storage
        return {
            name: view_of(memory[each.slot], each.info)
            if isinstance(each, Ref)
            else upload(each, self._device)
            for name, each in self._outputs.items()
        }

    def in_place(self) -> tuple[dict[str, Tensor], dict[str, Tensor]]:
        """Return Tensors that view the graph's inputs and outputs inside the arenas.

        `enqueue` reads and writes them there. Each run overwrites both, so they are valid only
        while the device's lock is held.
        """
        memory, _ = self._bound = self._bound or self._bind()

        def view(ref: Ref) -> Tensor:
            return view_of(memory[ref.slot], ref.info)

        inputs = {name: view(ref) for name, ref in self._inputs.items()}
        return inputs, {name: view(x) for name, x in self._outputs.items() if isinstance(x, Ref)}

    def enqueue(self, inputs: Mapping[str, Tensor | Array], steps: Steps | None) -> Reports:
        """Enqueue a run, and return its fault reports.

        Inputs that are not given must have been written to the Tensors from `in_place`.
        """
        return self._enqueue(inputs, {}, steps)[1]

    @contextmanager
    def reporting(
        self, progress: Progress, runs: int, items: int, unit: str
    ) -> Iterator[tuple[Steps | None, Advance | None]]:
        """Report on a job of several `runs`, which together take so many `items`, such as windows.

        Yields:
            The steps to pass to each run, if runs are long or there is only one. Otherwise, the
            function to call with the items of each finished run. Both are None without `progress`.
        """
        steps = max(ceil_div(self._work, work_per_step(self._device)), LEAST_STEPS * (runs == 1))
        if steps > 1:
            with reporting(progress, "Model", runs * steps, "step") as advance:
                queue = ResultQueue(self._device)  # which reports a step while later ones run
                later = partial(queue.end_turn, advance)
                yield Steps(steps, later, advance) if advance else None, None
                queue.finish()
        else:
            with reporting(progress, "Model", items, unit) as advance:
                yield None, advance

    def release(self) -> None:
        """Free the arenas of the intermediate tensors. The next run allocates them again."""
        self._bound = None

    def _enqueue(
        self,
        inputs: Mapping[str, Tensor | Array],
        outside: Mapping[Slot, Storage],
        steps: Steps | None,
    ) -> tuple[dict[Slot, Storage], Reports]:
        """Enqueue every node, and return each slot's storage and the outputs' fault reports.

        Slots lie in the arenas, except for those in `outside` and for inputs that are Tensors.
        """
        own, bound = self._bound = self._bound or self._bind()
        outside, reports = dict(outside), [self._constant_reports]
        for name, given in inputs.items():
            slot = self._inputs[name].slot
            if isinstance(given, Tensor):
                outside[slot] = given._storage
                reports.append(given._storage.reports)
            else:
                outside.get(slot, own[slot]).write(as_bytes(given))
        memory = own | outside
        if self._fault_log:
            self._fault_log.start()
        if outside:
            moved = outside.keys()
            bound = [
                binding if moved.isdisjoint(node.slots.values()) else node.bind(memory)
                for node, binding in zip(self.nodes, bound, strict=True)
            ]
        if not steps and all(node.instance.only_enqueues for node in self.nodes):
            self._device._manager.record(each for _, commands in bound for each in commands if each)
        else:
            count = self._step_counter(steps, reports) if steps else None
            for node, (storages, commands) in zip(self.nodes, bound, strict=True):
                node.instance.enqueue(storages, commands, count)
            if steps and not self._work:
                steps.advance(steps.total)
        if self._fault_log:
            reports.append(self._fault_log.report())
        return memory, merged(reports)

    def _step_counter(self, steps: Steps, reports: list[Reports]) -> Callable[[Step], None]:
        """Return a callback for each plan step, which reports each share of the work in turn."""
        work = counted = 0

        def count(step: Step) -> None:
            nonlocal work, counted
            work += _work_of(step)
            if (due := steps.total * work // max(self._work, 1)) == counted:
                return
            # The caller's function may run operators of its own, which clear the log of faults.
            if self._fault_log:
                reports.append(self._fault_log.report())
            try:
                self.is_paused = True
                steps.advance(due - counted)
            finally:
                self.is_paused, counted = False, due
            if self._fault_log:
                self._fault_log.start()

        return count

    def _bind(self) -> tuple[dict[Slot, Storage], Bindings]:
        """Allocate the arenas, and bind every node to its slots in them."""
        memory = {}
        for arena in self.layout.arenas:
            whole = self._device._manager.allocate(arena.nbytes)
            for slot, offset in arena.offsets.items():
                memory[slot] = Storage(self._device, whole.starting_at(offset))
        return memory, [node.bind(memory) for node in self.nodes]

    def _compile_nodes(
        self, graph: Graph, programs: Sequence[Program], weights: Weights
    ) -> list[CompiledNode]:
        """Compile the nodes, and return those that each run must execute.

        A node that reads only constants runs now instead, and its result becomes a constant.
        """
        computed: dict[Slot, Storage] = {}
        to_run = []
        # Outputs, and concatenations that several nodes write, must stay in the arenas.
        in_bands = (node.dst.slot for node in graph.nodes if "dst" in dict(node.op.bands))
        placed = {*graph.output_slots, *in_bands}
        readers = graph.readers()
        for node, program in zip(graph.nodes, programs, strict=True):
            compiled = self._compile(node, program, computed, weights)
            if compiled.slots.keys().isdisjoint(node.inputs) and node.dst.slot not in placed:
                results = {}
                for name, ref in node.written.items():
                    results[name] = computed[ref.slot] = allocate(ref.info, self._device)._storage
                compiled.instance.run({**compiled.constants, **results})
                self._constant_reports = merged([self._constant_reports, results["dst"].reports])
            else:
                to_run.append(compiled)
            readers.subtract(ref.slot for ref in node.inputs.values())
            for ref in node.inputs.values():
                if not readers[ref.slot]:
                    computed.pop(ref.slot, None)
        return to_run

    @staticmethod
    def _compile(
        node: Node, program: Program, computed: Mapping[Slot, Storage], weights: Weights
    ) -> CompiledNode:
        """Compile one node: upload and pack its constants, and make slots for its scratch."""
        slots = {name: ref.slot for name, ref in {**node.inputs, **node.written}.items()}
        slots = {n: slot for n, slot in slots.items() if slot.data is None and slot not in computed}
        slots |= {name: Slot(size) for name, size in program.plan.scratch.items()}
        written = *node.written, *program.plan.scratch
        return CompiledNode(*weights.instance(node, program, computed), slots, written)


def _work_of(step: Step) -> int:
    return step.work if isinstance(step, Dispatch) else 0
