"""Finding the module that made a NaN or an Inf, among those that only passed it on."""

import dataclasses
import enum
from typing import Any

import torch

from . import _taps
from ._passes import Labels, Tracer
from ._values import Values, arguments, floats, host_copy, is_finite, leaves, size_of, tensors

# Past the budget, this many bad outputs are still copied, so that the culprit's is among them.
_BAD_COPIES = 8


class Kinds(enum.Flag):
    NONE = 0
    NAN = enum.auto()
    PLUS_INF = enum.auto()
    MINUS_INF = enum.auto()


def kinds_of(tensor: Any) -> Kinds:
    """What it holds that is not finite. An additive mask, of only 0 and -Inf, counts as finite."""
    values = floats(tensor.detach())
    if values is None or bool(torch.isfinite(values).all()):
        return Kinds.NONE
    if values.is_complex():
        values = torch.view_as_real(values.resolve_conj())
    zero, minus = values == 0, values == -torch.inf
    if bool(zero.any()) and bool((zero | minus).all()):
        return Kinds.NONE
    found = {Kinds.NAN: values.isnan(), Kinds.PLUS_INF: values == torch.inf, Kinds.MINUS_INF: minus}
    return Kinds(sum(kind.value for kind, where in found.items() if bool(where.any())))


class Usual:
    """What a healthy pass held that is not finite, by place. It is never blamed."""

    def __init__(self) -> None:
        self.known = False
        self._kinds: dict[tuple[str, ...], Kinds] = {}

    def learn(self, kinds: Kinds, *place: str) -> None:
        if kinds:
            self._kinds[place] = kinds | self._kinds.get(place, Kinds.NONE)

    def beyond(self, kinds: Kinds, *place: str) -> bool:
        return bool(kinds & ~self._kinds.get(place, Kinds.NONE))


@dataclasses.dataclass(eq=False)
class Frame:
    """One call of a module. Its inputs and outputs are keyed by their paths inside the value."""

    name: str
    label: str
    module: Any
    parent: "Frame | None"
    inputs: dict[str, Kinds]
    outputs: dict[str, Kinds] = dataclasses.field(default_factory=dict)
    scalars: set[str] = dataclasses.field(default_factory=set)
    returned: bool = False


class Audit(Tracer):
    """Looks at all that goes into and out of each module, and copies up to `budget` bytes."""

    def __init__(self, usual: Usual, budget: int | None = None) -> None:
        self.values: Values = {}
        self._stack: list[Frame] = []
        self._usual, self._budget = usual, budget
        self._bad_copies = 0
        self._labels = Labels()
        self._frames: list[Frame] = []  # In the order in which they returned.
        self._minus_inf: list[tuple[Any, Frame, str]] = []
        self._taken: list[list[Any]] = []

    def enter(self, name: str, module: Any, values: Values) -> None:
        given = tensors(values)
        inputs = {path: kinds_of(tensor) for path, tensor in given.items()}
        parent = self._stack[-1] if self._stack else None
        self._stack.append(Frame(name, self._labels.next(name), module, parent, inputs))
        self._taken.append([given[path] for path in given if inputs[path] == Kinds.MINUS_INF])

    def leave(self, output: object) -> None:
        frame, taken = self._stack.pop(), self._taken.pop()
        frame.returned = output is not _taps.FAILED
        self._frames.append(frame)
        for path, leaf in leaves("", output):
            kinds = kinds_of(leaf) if isinstance(leaf, torch.Tensor) else Kinds.NONE
            frame.outputs[path] = kinds
            if kinds and leaf.dim() == 0:
                frame.scalars.add(path)
            if kinds == Kinds.MINUS_INF:
                self._minus_inf.append((leaf, frame, path))
            self._keep(frame.label + path, leaf, self._usual.beyond(kinds, "out", frame.name, path))

        # A -Inf that a later module turned into finite values was a masked score.
        if frame.returned and not any(frame.outputs.values()):
            for tensor, maker, path in self._minus_inf:
                if any(tensor is each for each in taken):
                    maker.outputs[path] = Kinds.NONE

    def _keep(self, name: str, leaf: Any, is_bad: bool) -> None:
        if self._budget is None:
            return
        self._bad_copies += is_bad
        if size_of(leaf) <= self._budget or (is_bad and self._bad_copies <= _BAD_COPIES):
            self._budget -= size_of(leaf)
            self.values[name] = host_copy(leaf)

    def teach(self) -> None:
        """The pass has turned out to be healthy."""
        for frame in self._frames:
            for side, found in (("in", frame.inputs), ("out", frame.outputs)):
                for path, kinds in found.items():
                    self._usual.learn(kinds, side, frame.name, path)

    def bad_outputs(self, frame: Frame) -> list[str]:
        return [p for p, k in frame.outputs.items() if self._usual.beyond(k, "out", frame.name, p)]

    def _has_bad_inputs(self, frame: Frame) -> bool:
        return any(self._usual.beyond(k, "in", frame.name, p) for p, k in frame.inputs.items())

    def _spread(self, frame: Frame) -> bool:
        """Whether every call around it came out bad too."""
        parent = frame.parent
        if parent is None:
            return True
        return bool(self.bad_outputs(parent) or not parent.returned) and self._spread(parent)

    def first_bad(self, also_hidden: bool) -> Frame | None:
        """The first call with a bad output, which unless `also_hidden` has to leave the model."""
        bad = [frame for frame in self._frames if self.bad_outputs(frame)]
        spreading = [frame for frame in bad if self._spread(frame)]
        return next(iter(spreading or (bad if also_hidden else [])), None)

    def maker(self, frame: Frame) -> Frame | None:
        """The innermost call, from this one outwards, whose inputs were good."""
        if not self._has_bad_inputs(frame):
            return frame
        return self.maker(frame.parent) if frame.parent else None


@dataclasses.dataclass
class Origin:
    """Where a bad gradient began."""

    module: str | None
    has_nan: bool


class Inquest(_taps.Listener):
    """Listens to a replay. It feeds an audit, and follows bad gradients back to their origin."""

    def __init__(self, audit: Audit, module_names: dict[int, str]) -> None:
        #: That of the first bad gradient which reached a parameter or an input.
        self.origin: Origin | None = None
        self._audit, self._names = audit, module_names
        self._stack: list[str] = []
        self._returned = False  # Calls after that are a checkpoint's second runs.
        self._hooks: dict[Any, Any] = {}
        self._origins: dict[Any, Origin] = {}
        self._latest: Origin | None = None

    def enter(self, module: Any, args: tuple[Any, ...], kwargs: Values) -> bool:
        if id(module) not in self._names:
            return False
        values = arguments(args, kwargs)
        self._own(values)
        self._stack.append(self._names[id(module)])
        if not self._returned:
            self._audit.enter(self._stack[-1], module, values)
        return True

    def leave(self, output: object) -> None:
        self._own(output)
        self._stack.pop()
        if not self._returned:
            self._audit.leave(output)
        self._returned = self._returned or not self._stack

    def _own(self, value: object) -> None:
        """The nodes of the graph behind the value that have no owner are the present call's."""
        owner = self._stack[-1] if self._stack else None
        nodes = [tensor.grad_fn for tensor in tensors(value).values()]
        while nodes:
            node = nodes.pop()
            if node is not None and node not in self._hooks:
                self._hooks[node] = self._hook(node, owner)
                nodes += [following for following, _ in node.next_functions]

    def _hook(self, node: Any, owner: str | None) -> Any:
        def ran(results: Any, received: Any) -> None:
            leaf = getattr(node, "variable", None)
            if leaf is None:
                for result, (following, _) in zip(results, node.next_functions):
                    if not is_finite(result):
                        origin = self._trace(node, owner, received, result)
                        self._origins.setdefault(following, origin)
            elif not is_finite(leaf.grad):
                self.origin = self.origin or self._trace(node, owner, leaf.grad, leaf.grad)
            # A second set of gradients might not fit on the device.
            if isinstance(leaf, torch.nn.Parameter):
                leaf.grad = None

        return node.register_hook(ran)

    def _trace(self, node: Any, owner: str | None, received: object, result: Any) -> Origin:
        """The origin of a node's bad result."""
        if node not in self._origins:
            # A reentrant checkpoint's graph gets its gradients from no node that we know.
            inherited = None if is_finite(received) else self._latest
            self._origins[node] = inherited or Origin(owner, Kinds.NAN in kinds_of(result))
        self._latest = self._origins[node]
        return self._latest

    def release(self) -> None:
        """The hooks and the nodes refer to each other, in a way that Python cannot collect."""
        for handle in self._hooks.values():
            handle.remove()
        self._hooks.clear()
        self._origins.clear()
