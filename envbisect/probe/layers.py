"""Notes all that a torch model computes, in order: random draws, weights, each module's input and output, gradients.

Each module that has no other within it is also run in float64, which tells rounding from another result.
"""

import copy
from functools import wraps
from itertools import islice
from typing import Any, Dict, Iterator, List, Tuple

from .values import numbers_of, summary

MOST_EVENTS, MOST_TENSORS, KEPT = 4000, 64, 64
_DRAWS = ("rand", "randn", "randint", "randperm", "normal", "bernoulli", "multinomial", "rand_like", "randn_like")
_DRAWS_IN_PLACE = ("uniform_", "normal_", "random_", "bernoulli_", "exponential_")


class Layers:
    def __init__(self, torch: Any, events: List[Dict[str, Any]]) -> None:
        self.torch, self.events = torch, events
        self.names: Dict[int, str] = {}
        self.called: List[Any] = []  # since the last backward pass
        self.is_muted, self.passes = False, 0
        for owner, names in ((torch, _DRAWS), (torch.Tensor, _DRAWS_IN_PLACE)):
            for name in (name for name in names if hasattr(owner, name)):
                self._wrap(owner, name, self._draw, name)
        self._wrap(torch.nn.Module, "__call__", self._call)
        self._wrap(torch.autograd, "backward", self._backward)

    def _wrap(self, owner: Any, name: str, instead: Any, *first: Any) -> None:
        original = getattr(owner, name)

        @wraps(original)
        def wrapper(*arguments: Any, **named: Any) -> Any:
            if self.is_muted or len(self.events) >= MOST_EVENTS:
                return original(*arguments, **named)
            return instead(*first, original, arguments, named)

        setattr(owner, name, wrapper)
        builtins: Any = getattr(getattr(self.torch.jit, "_builtins", None), "_get_builtin_table", dict)()
        if id(original) in builtins:  # torch.jit knows its functions by identity
            builtins[id(wrapper)] = builtins[id(original)]

    def _placed(self, value: Any, place: str = "") -> Iterator[Tuple[str, Any]]:
        if isinstance(value, (list, tuple, dict)):
            for key, item in value.items() if isinstance(value, dict) else enumerate(value):
                yield from self._placed(item, f"{place}[{key}]")
        elif self.torch.is_tensor(value) and value.numel() and value.device.type != "meta":
            yield place, value

    def _tensors(self, value: Any) -> List[Any]:
        return [tensor for _, tensor in self._placed(value)]

    def _figures(self, value: Any) -> List[Dict[str, Any]]:
        """Of each tensor by itself, since a release may add, drop or move one."""
        found = []
        for place, tensor in islice(self._placed(value), MOST_TENSORS):
            flat = numbers_of(tensor)
            numbers = summary(flat) + flat[:: 1 + len(flat) // KEPT].tolist()
            found.append({"place": place, "size": len(flat), "numbers": numbers})
        return found

    def _note(self, what: str, name: str, value: Any, **more: Any) -> None:
        self.events.append({"what": what, "name": name, "figures": self._figures(value), "passes": self.passes, **more})

    def _draw(self, name: str, original: Any, arguments: Any, named: Any) -> Any:
        values = [*arguments, *(named[key] for key in sorted(named) if key != "out")]
        given = [float(value) for value in values if isinstance(value, (int, float))]
        if not name.endswith("_like"):  # that takes only a shape, as one in place does of its first
            given += [n for own in self._figures(values[1:] if name.endswith("_") else values) for n in own["numbers"]]
        result = original(*arguments, **named)
        self._note("draw", name, result, given=given)
        return result

    def _name(self, module: Any) -> str:
        if id(module) not in self.names:
            self.names.update({id(inner): name for name, inner in module.named_modules()})
        return (
            f"{self.names[id(module)]} ({type(module).__name__})" if self.names[id(module)] else type(module).__name__
        )

    def _call(self, original: Any, arguments: Any, named: Any) -> Any:
        module, name = arguments[0], self._name(arguments[0])
        self._note("weights", name, module._parameters)
        self._note("input", name, arguments[1:])
        self.called.append(module)
        precise = None if module._modules else self._in_float64(module, arguments[1:], named)
        state = self.torch.get_rng_state()
        result = original(*arguments, **named)
        more: Dict[str, Any] = {
            "draws": not module._modules and not self.torch.equal(state, self.torch.get_rng_state())
        }
        own, exact = self._tensors(result)[:1], self._tensors(precise)[:1]
        if own and exact and own[0].shape == exact[0].shape and own[0].dtype != exact[0].dtype:
            error = (numbers_of(own[0]) - numbers_of(exact[0])).abs().max() / numbers_of(exact[0]).abs().max()
            more.update(error=float(error), precise=self._figures(precise))
        self._note("output", name, result, **more)
        return result

    def _in_float64(self, module: Any, arguments: Any, named: Any) -> Any:
        def wide(value: Any) -> Any:
            if isinstance(value, tuple):
                return tuple(map(wide, value))
            is_float = self.torch.is_tensor(value) and value.is_floating_point()
            return value.detach().double().clone() if is_float else value

        self.is_muted = True
        try:
            devices = sorted({tensor.device.index for tensor in self._tensors(arguments) if tensor.is_cuda})
            with self.torch.no_grad(), self.torch.random.fork_rng(devices):
                return (
                    copy.deepcopy(module).double().forward(*wide(arguments), **{k: wide(v) for k, v in named.items()})
                )
        except Exception:  # it has no float64, or cannot be copied
            return None
        finally:
            self.is_muted = False

    def _backward(self, original: Any, arguments: Any, named: Any) -> Any:
        result = original(*arguments, **named)
        for module in reversed(self.called):
            gradients = {name: weight.grad for name, weight in module._parameters.items() if weight is not None}
            if self._tensors(gradients):
                self._note("gradient", self._name(module), gradients)
        self.called, self.passes = [], self.passes + 1
        return result
