"""Loads a benchmark or a script, and steps it when told to.

Requests arrive on descriptor 3 and replies leave on 4, one JSON object a line, so the benchmark may print what it
likes. Every module imported here counts as loaded by the benchmark, so the list is short.

Whatever takes steps is a generator. It yields a script when that has to run on, so that the script keeps the stack.
"""

import json
import os
import sys
import time
from types import AsyncGeneratorType, GeneratorType, ModuleType
from typing import Any, Callable, Dict, Generator, Iterator, List, Optional

Message = Dict[str, Any]
Steps = Generator[Any, None, Any]

HERE = os.path.dirname(os.path.abspath(__file__))
REQUESTS, REPLIES = 3, 4
PEERS = int(os.environ.pop("ENVBISECT_PEERS", 0))  # a descriptor, if ranks.py has started this
NEVER = float("inf")
PROFILE_INTERVAL = 0.005
LONGEST_ERROR = 500
SETTING = "ENVBISECT_SETTING"  # the variable that names one of settings.APPLY
TRUTH = {"true": True, "yes": True, "1": True, "false": False, "no": False, "0": False}


class Refusal(Exception):
    """A failure that needs no traceback. `kind` is "input", "no step", "device" or "crash"."""

    def __init__(self, kind: str, message: str) -> None:
        super().__init__(message)
        self.kind = kind


class Ended(Exception):
    """A script has no more steps."""


def of_all(value: Any) -> List[Any]:
    """What each rank gives at this point. It returns only once all have, so it is a barrier too."""
    if not PEERS:
        return [value]
    os.write(PEERS, json.dumps(value).encode() + b"\n")
    told = b""
    while not told.endswith(b"\n"):
        told += os.read(PEERS, 2**16) or os._exit(1)
    return list(json.loads(told.decode()))


def now_for_all() -> float:
    """The time by which ranks decide whether to go on, so that all take the same steps."""
    return float(max(of_all(time.perf_counter())))


def in_all_ranks(phases: List[Dict[str, float]]) -> Dict[str, float]:
    """A phase ends when it has in the last rank. So the time that one waits for another goes to the other's phase."""
    if len(phases) == 1:
        return phases[0]
    found, reached = {}, [0.0] * len(phases)
    for name in dict.fromkeys(name for own in phases for name in own):
        began, reached = max(reached), [before + own.get(name, 0.0) for before, own in zip(reached, phases)]
        found[name] = max(reached) - began
    return found


def execute(path: str, name: str) -> ModuleType:
    from importlib.machinery import SourceFileLoader

    module = sys.modules[name] = ModuleType(name)
    module.__file__ = path
    loader = SourceFileLoader(name, path)
    exec(loader.source_to_code(loader.get_data(path), path), module.__dict__)
    return module


def sibling(name: str) -> Any:
    """Another file of the probe, whose folder is not on sys.path."""
    if "_envbisect" not in sys.modules:
        package = sys.modules["_envbisect"] = ModuleType("_envbisect")
        package.__path__ = [HERE]
        sys.modules["_envbisect.worker"] = sys.modules[__name__]
    return __import__("_envbisect." + name, fromlist=[name])


def load(path: str) -> ModuleType:
    """Imports the file under its own name where it can, which is how spawned child processes will look for it."""
    name = os.path.splitext(os.path.basename(path))[0]
    sys.argv = [path]
    module = execute(path, "__benchmark__" if name in sys.modules or "." in name else name)
    if not callable(getattr(module, "step", None)):
        raise Refusal("no step", "it defines no step(state)")
    return module


def convert(name: str, text: str, default: Any) -> Any:
    """A parameter takes the type of its default; without one, it is JSON if it can be, else text."""
    if isinstance(default, str):
        return text
    try:
        if isinstance(default, bool):
            return TRUTH[text.lower()]
        if isinstance(default, (int, float)):
            return type(default)(text)
    except (KeyError, ValueError):
        raise Refusal("input", f"--param {name} takes a value like {default}, not '{text}'") from None
    try:
        return json.loads(text)
    except ValueError:
        return text


def setup_arguments(setup: Optional[Callable[..., Any]], params: Dict[str, str], device: str) -> Dict[str, Any]:
    code = getattr(setup, "__code__", None)
    if setup is None or (code and not (params or code.co_argcount or code.co_kwonlyargcount)):
        accepted = {}  # spares the common case the import of inspect
    else:
        import inspect

        accepted = dict(inspect.signature(setup).parameters)
    takes_any = any(parameter.kind == parameter.VAR_KEYWORD for parameter in accepted.values())
    arguments = {}
    for name, text in params.items():
        if name == "device" or not (name in accepted or takes_any):
            known = ", ".join(other for other in accepted if other != "device") or "none"
            raise Refusal("input", f"it has no parameter '{name}' (its parameters: {known})")
        arguments[name] = convert(name, text, accepted[name].default if name in accepted else None)
    if "device" in accepted:
        arguments["device"] = choose_device(device)
    return arguments


def choose_device(wanted: str) -> str:
    torch = sys.modules.get("torch")
    if wanted == "cpu":
        return "cpu"
    if torch is None:
        return "cuda"
    if torch.cuda.is_available():
        # torch 1.13 counts no GPU that CUDA_VISIBLE_DEVICES gives by its UUID, and autocast then fails.
        if hasattr(torch.cuda, "device_count") and not torch.cuda.device_count():
            torch.cuda.device_count = torch._C._cuda_getDeviceCount
        if PEERS:
            torch.cuda.set_device(int(os.environ["LOCAL_RANK"]) % torch.cuda.device_count())
        return "cuda"
    if wanted == "cuda":
        reason = "it sees no GPU" if getattr(torch.version, "cuda", None) else "it is a CPU build"
        raise Refusal("device", f"torch {torch.__version__} cannot use CUDA: {reason}")
    return "cpu"


def torch_on_gpu() -> Optional[ModuleType]:
    torch = sys.modules.get("torch")
    cuda = getattr(torch, "cuda", None)
    # is_initialized() came with torch 1.4; before it there is only the flag.
    started = (
        cuda.is_initialized() if cuda and hasattr(cuda, "is_initialized") else getattr(cuda, "_initialized", False)
    )
    return torch if started else None


def mapped_driver() -> Optional[str]:
    with open("/proc/self/maps", errors="replace") as maps:
        return next((line.split(None, 5)[5].strip() for line in maps if "/libcuda.so" in line), None)


class Runner:
    loop: Any = None
    gpus: Any = None  # a gpu.InUse, once the benchmark has loaded the driver
    jax: Any = None  # a jax_queue.Queue, once the benchmark has started that
    keeps_values = has_ended = False
    device = "cpu"  # as it was asked for
    fitted: Dict[str, str] = {}  # the parameters that were chosen for the GPU
    by_phase = False  # a part of the step is what is timed, so the card is waited for after each
    runs_ahead = False  # of the card, at present
    pace = 0.0  # seconds a step, in the last stretch

    def __init__(self, request: Message) -> None:
        sys.path.insert(0, os.path.dirname(request["file"]))
        self.take_terms(request)
        module = load(request["file"])
        self.imported()
        setup = getattr(module, "setup", None)
        self.device = request["device"]
        if request.get("fitted") and choose_device(self.device) == "cuda":
            self.fitted = request["fitted"]
        arguments = setup_arguments(setup, {**self.fitted, **request["params"]}, self.device)
        self.begin(module, self.awaited(setup(**arguments)) if setup else None)
        self.apply_setting()

    def take_terms(self, request: Message) -> None:
        self.seeds = sibling("seeds").Seeds() if request.get("seeded", True) else None
        self.ending = request.get("ending", "kill")  # as in the host's protocol

    def imported(self) -> None:
        if self.seeds:
            self.seeds.after_the_imports()

    def release(self) -> None:
        """The procedure is about to end, and the process is to go on to the interpreter's exit."""

    def apply_setting(self) -> None:
        if SETTING in os.environ:
            sibling("settings").APPLY[os.environ[SETTING]]()

    def begin(self, module: Any, state: Any) -> None:
        self.step: Any = getattr(module, "step", None)
        self.state = state
        self.hook = getattr(module, "synchronize", None)
        self.bus_bytes = getattr(module, "bus_bytes", None)
        self.cycle = max(1, int(getattr(module, "CYCLE", 1)))
        self.steps_taken = 0
        self.returned: List[str] = []
        self.unread: Any = None  # the last result
        self.first_loss: Optional[float] = None
        self.diverged_at: Optional[int] = None
        self.finite_at = 1  # on a card, only the last result of a stretch is read

    def awaited(self, result: Any) -> Any:
        """What a hook that is `async` returns. All of them share one event loop."""
        if not hasattr(type(result), "__await__"):
            return result
        if self.loop is None:
            import asyncio

            self.loop = asyncio.new_event_loop()
            asyncio.set_event_loop(self.loop)
        return self.loop.run_until_complete(result)

    def phases_of(self, step: Any) -> Iterator[Any]:
        """An `async` step that yields, as a plain one."""
        try:
            while True:
                yield self.awaited(step.__anext__())
        except StopAsyncIteration:
            return

    def has_queue(self) -> bool:
        """Whether work may still be under way when a step returns."""
        return bool(self.hook or self.jax or (self.gpus.contexts if self.gpus else torch_on_gpu()))

    def drain(self) -> float:
        """The seconds that the queue takes to empty."""
        started = time.perf_counter()
        self.synchronize()
        return time.perf_counter() - started

    def end_phase(self) -> None:
        if not self.runs_ahead:
            self.synchronize()

    def synchronize(self) -> None:
        if self.hook:
            self.awaited(self.hook(self.state))
        elif self.jax or getattr(sys.modules.get("jax._src.xla_bridge"), "_backends", None):
            self.jax = self.jax or sibling("jax_queue").Queue()
            self.jax.drain()
        if not self.steps_taken:  # any part of the first step may be the first to use a GPU
            self.find_gpus()
        if self.gpus:
            self.gpus.synchronize()
        elif torch_on_gpu():  # it is not NVIDIA's
            sys.modules["torch"].cuda.synchronize()

    def find_gpus(self) -> None:
        path = None if self.gpus or self.device == "cpu" else mapped_driver()
        self.gpus = self.gpus or (path and sibling("gpu").InUse(path))
        if self.gpus:
            self.gpus.look()

    def peaks(self) -> Dict[str, int]:
        found, torch = {"memory": peak_memory(), "held-memory": own_memory("VmRSS")}, torch_on_gpu()
        devices = self.gpus.devices if self.gpus else [None]
        if torch and devices:
            found["device-memory"] = sum(map(torch.cuda.max_memory_allocated, devices))
        return found

    def timed_step(self, phases: Dict[str, float]) -> float:
        """A step that is a generator yields the name of each phase as that phase ends."""
        self.end_phase()
        of_all(None)
        own: Dict[str, float] = {}
        start = mark = time.perf_counter()
        result = self.step(self.state)
        result = self.phases_of(result) if isinstance(result, AsyncGeneratorType) else self.awaited(result)
        if isinstance(result, GeneratorType):
            generator = result
            try:
                while True:
                    name = next(generator)
                    self.end_phase()
                    now = time.perf_counter()
                    if isinstance(name, str):
                        own[name] = own.get(name, 0.0) + now - mark
                    mark = now
            except StopIteration as stop:
                result = stop.value
        self.end_phase()
        ranks = of_all([time.perf_counter() - start, own])
        for name, spent in in_all_ranks([told[1] for told in ranks]).items():
            phases[name] = phases.get(name, 0.0) + spent
        self.note_result(result)
        return float(max(told[0] for told in ranks))

    def note_result(self, result: Any) -> None:
        self.steps_taken += 1
        self.returned += sibling("values").lines_of(f"step {self.steps_taken}", result) if self.keeps_values else ()
        self.unread = result
        if not self.runs_ahead:  # reading a tensor waits for the card
            self.read_result()

    def read_result(self) -> None:
        result, self.unread = self.unread, None
        if self.steps_taken == 1 and result is not None:
            number = as_number(result)
            self.first_loss = number if number is not None and number - number == 0 else None
        elif self.first_loss is not None and self.diverged_at is None:
            number = as_number(result)
            self.diverged_at = self.steps_taken if number is not None and number - number != 0 else None
            self.finite_at = self.finite_at if self.diverged_at else self.steps_taken

    def clock(self) -> float:
        return time.perf_counter()

    def ready(self) -> Steps:
        """Goes on to where a step may begin."""
        yield from ()

    def attempt(self, phases: Dict[str, float]) -> Steps:
        """Returns the seconds of a step, or None if what a script did next was none."""
        yield from ()
        try:
            return self.timed_step(phases)
        except StopIteration as error:  # within a generator, Python would rename it
            raise Refusal("crash", describe(error)["error"]) from None

    def take(self, phases: Dict[str, float]) -> Steps:
        return self.attempt(phases)

    def burst(self, seconds: float, steps: float = 0, at_most: float = NEVER, most_steps: float = NEVER) -> Steps:
        """One stretch of whole cycles: until `seconds` have passed and `steps` are taken, or a limit is reached.

        The host and a card work side by side, so the card is only waited for at the end. The host may be far ahead by
        then, and goes by the pace of the last stretch."""
        told: Message = {}
        phases: Dict[str, float] = {}
        self.find_gpus()
        self.runs_ahead = any(of_all(bool(self.steps_taken) and self.has_queue() and not self.by_phase))
        total, taken, passed, start = 0.0, 0, 0.0, now_for_all()
        try:
            while True:
                total += yield from self.take(phases)
                taken += 1
                passed = max(now_for_all() - start, taken * self.pace if self.runs_ahead else 0.0)
                is_over = (passed >= seconds and taken >= steps) or passed >= at_most or taken >= most_steps
                if is_over and taken % self.cycle == 0:
                    break
        except Ended:
            told["ended"] = True
        if self.runs_ahead:
            total, phases, self.runs_ahead = total + max(of_all(self.drain())), {}, False
            passed = now_for_all() - start
            self.read_result()
        self.pace = total / taken if taken else self.pace
        queue = any(of_all(self.has_queue())) and not self.by_phase
        return dict(told, steps=taken, seconds=total, phases=phases, aside=max(0.0, passed - total), queue=queue)

    def bursts(self, seconds: float, steps: int, stretch: float, room: float = 0, at_most: float = 0) -> Steps:
        """One long burst, told in stretches so that the host can tell it from a hang. With `room` they tell the memory
        too, and end when that has grown by so many bytes. They also end after `at_most` seconds.

        Each stretch costs a wait for the card. So there it is all one, or with `room` each is as long as all before."""
        started, most = now_for_all(), room and room + sum(of_all(peak_memory()))
        deadline, limit = started + seconds, started + (at_most or NEVER)
        has_queue = any(of_all(self.has_queue())) and not self.by_phase
        slack = seconds / 2 if has_queue and not room else 0.0  # a stretch that was foreseen falls a little short
        while True:
            now, most_steps = now_for_all(), self.steps_taken if has_queue and room else NEVER
            told = yield from self.burst(deadline - now, steps, limit - now if has_queue else stretch, most_steps)
            steps -= told["steps"]
            told["peaks"] = self.peaks() if room else {}
            is_over = "ended" in told or (room and sum(of_all(told["peaks"]["memory"])) > most)
            now = now_for_all()
            told["more"] = not (is_over or now >= limit) and (steps > 0 or now < deadline - slack)
            yield told
            if not told["more"]:
                return

    def run_plainly(self, steps: int, seconds: float) -> Steps:
        """For so many steps or so long, whichever is given and comes first, or to the end of a script."""
        started = told = now_for_all()
        is_cut = False
        try:
            while self.is_last_step() or not (is_cut or 0 < steps <= self.steps_taken):
                yield from self.take({})
                now = now_for_all()
                is_cut = 0 < seconds < now - started and self.steps_taken != steps and not self.is_last_step()
                if now > told + 1:  # so that the host can tell it from a hang
                    told = now
                    yield {"more": True, "steps": self.steps_taken}
        except Ended:
            pass
        for stream in (sys.stdout, sys.stderr):
            stream.flush()
        yield {"more": False, "is_cut": is_cut or None, "returned": sibling("values").for_a_reply(self.returned)}

    def is_last_step(self) -> bool:
        return False

    def profile(self, seconds: float) -> Steps:
        """Steps, untimed, and notes how long each source file was the innermost running one."""
        import signal

        spent: Dict[str, float] = {}
        last = time.perf_counter()

        def tick(_signal: int, frame: Any) -> None:
            # Signals wait for native code to return, so a tick counts for all the time since the last one.
            nonlocal last
            now = time.perf_counter()
            file = frame.f_code.co_filename if frame else ""
            spent[file], last = spent.get(file, 0.0) + now - last, now

        signal.signal(signal.SIGPROF, tick)
        signal.siginterrupt(signal.SIGPROF, False)
        signal.setitimer(signal.ITIMER_PROF, PROFILE_INTERVAL, PROFILE_INTERVAL)
        try:
            yield from self.burst(seconds)
        finally:
            signal.setitimer(signal.ITIMER_PROF, 0)
        return {"files": spent}

    def observe(self, closely: bool = False) -> Message:
        torch = sys.modules.get("torch")
        facts: Message = {"python": "{}.{}.{}".format(*sys.version_info)}
        facts.update(
            loss=self.first_loss, diverged_at=self.diverged_at, finite_at=self.finite_at, all_steps=self.steps_taken
        )
        if torch:
            facts.update(torch=str(torch.__version__), threads=torch.get_num_threads(), device="cpu")
            facts.update(cuda=getattr(getattr(torch, "version", None), "cuda", None))
        self.find_gpus()
        rooms: Dict[str, int] = {}
        # torch 1.13 cannot name a GPU that CUDA_VISIBLE_DEVICES gives by its UUID, so the driver is asked.
        if self.gpus and self.gpus.devices:
            rooms, shortage = self.gpus.memory(torch_on_gpu())
            facts.update(device="cuda", gpu=self.gpus.driver.name(self.gpus.devices[0]), gpus=list(rooms))
            facts.update(short_of_memory=shortage, fitted=self.fitted or None)
        elif torch_on_gpu() and not self.gpus:
            facts.update(device="cuda")
        if torch and torch_on_gpu():
            try:
                facts["cudnn"] = torch.backends.cudnn.version()
            except RuntimeError as error:  # the cuDNN that loaded is older than the one torch was compiled for
                facts["cudnn_error"] = str(error)
        distributed = sys.modules.get("torch.distributed") if PEERS else None
        if distributed and distributed.is_available() and distributed.is_initialized():
            facts["transport"] = str(distributed.get_backend())
        facts["bus_bytes"] = self.bus_bytes(self.state) if self.bus_bytes else None
        modules = module_files()
        if closely and hasattr(torch, "backends"):
            try:
                settings, on_gpu = sibling("settings"), bool(torch_on_gpu())
                facts["settings"] = settings.in_force(on_gpu)
                facts["untried"] = settings.worth_trying(on_gpu)
                facts["names_kernels"] = settings.names_kernels()
            except Exception:  # these only serve the explanation, and must not cost a timing
                pass
            facts["torch_commit"] = getattr(getattr(torch, "version", None), "git_version", None)
        return {"facts": facts, "metrics": self.peaks(), "modules": modules, "rooms": rooms, "times": {}}


def as_number(value: Any) -> Optional[float]:
    if value is None or isinstance(value, (str, bytes)):
        return None
    try:
        return float(value.item() if hasattr(value, "item") else value)
    except Exception:  # a step may return anything
        return None


def peak_memory() -> int:
    """Of this process, and of the largest child that has ended. The host adds up the ones that still run."""
    import resource

    return own_memory("VmHWM") + resource.getrusage(resource.RUSAGE_CHILDREN).ru_maxrss * 1024


def own_memory(field: str) -> int:
    with open("/proc/self/status") as status:
        return next((int(line.split()[1]) for line in status if line.startswith(field)), 0) * 1024


def module_files() -> List[str]:
    # Plain attribute access would make lazy modules import themselves.
    modules = [module for module in list(sys.modules.values()) if issubclass(type(module), ModuleType)]
    files = (object.__getattribute__(module, "__dict__").get("__file__") for module in modules)
    return sorted({file for file in files if isinstance(file, str)})


def describe(error: BaseException) -> Message:
    if isinstance(error, Refusal):
        return {"error": str(error), "kind": error.kind}
    if getattr(error, "bad_input", False):
        return {"error": str(error), "kind": "input"}
    import traceback

    frames = [frame for frame in traceback.extract_tb(error.__traceback__) if frame.line]
    frames = [frame for frame in frames if os.path.dirname(os.path.abspath(frame.filename)) != HERE]
    where = (
        f" ({frames[-1].filename}, line {frames[-1].lineno})" if frames and not isinstance(error, SyntaxError) else ""
    )
    sys.stdout.flush()
    traceback.print_exc()
    sys.stderr.flush()
    text = str(error).strip()
    text = text if len(text) <= LONGEST_ERROR else text[:LONGEST_ERROR].rpartition(" ")[0]  # not within a secret
    return {"error": f"{type(error).__name__}: {text}{where}", "kind": "crash"}


def runner_for(request: Message) -> Any:
    return sibling("script").Script(request) if "script" in request else Runner(request)


class Server:
    def __init__(self, new_runner: Callable[[Message], Any] = runner_for) -> None:
        self.new_runner = new_runner
        self.profiler: Any = None
        self.runner: Any = None
        self.layers: List[Message] = []

    def replies(self, request: Message) -> Steps:
        try:
            action = request.pop("do")
            if action == "load":
                if request.get("layers"):
                    sibling("training").with_torch(lambda torch: sibling("layers").Layers(torch, self.layers))
                self.runner = self.new_runner(request)
                self.runner.keeps_values = request.get("values", False)
                self.runner.by_phase = request.get("by_phase", False)
                yield from self.runner.ready()
                self.runner.synchronize()
                yield {"cycle": self.runner.cycle}
            elif action == "survey":
                self.runner = sibling("survey").Survey(request)
                yield (yield from self.runner.report())
            elif action == "step":
                yield from self.runner.bursts(**request)
            elif action == "phases":
                self.runner.by_phase = True
                yield (yield from self.runner.burst(request["seconds"]))
            elif action == "run":
                yield from self.runner.run_plainly(**request)
            elif action == "layers":
                yield {"layers": self.layers}
            elif action == "profile":
                yield (yield from self.runner.profile(request["seconds"]))
            elif action == "look":
                self.profiler = self.profiler or sibling("profiler").Profiler(self.runner, request["once"])
                # Of this thread alone, since gloo's may spin while its rank waits. Python 3.6 cannot tell.
                busy = getattr(time, "thread_time", time.process_time)
                started = busy()
                seen = yield from getattr(self.profiler, request["at"])()
                yield {**seen, "busy": busy() - started} if PEERS else seen
            elif action == "tidy":
                self.runner.tidy()
                yield {}
            else:
                yield self.runner.observe(request["closely"])
        except GeneratorExit:
            raise
        except Ended:
            yield {"error": "the script has no more steps", "kind": "crash"}
        except BaseException as error:  # sys.exit() in a benchmark is a failure too
            yield {**describe(error), "steps": getattr(self.runner, "steps_taken", 0)}


def serve() -> Steps:
    server = Server()
    with open(REQUESTS, "rb") as requests, open(REPLIES, "wb") as replies:
        for line in requests:
            request = json.loads(line.decode())
            if request["do"] == "exit":
                server.runner.release()
                return
            for reply in server.replies(request):
                if isinstance(reply, dict):
                    if "seconds" not in reply:  # the host masks the secrets among them. A turn has no time for that.
                        reply["variables"] = dict(os.environ)
                    replies.write(json.dumps(reply).encode() + b"\n")
                    replies.flush()
                else:
                    yield reply


def carry_out(procedure: Steps) -> None:
    for script in procedure:
        script.conduct(procedure)


def main() -> None:
    if sys.path and sys.path[0] == os.path.dirname(__file__):
        del sys.path[0]  # our file names must not shadow the benchmark's imports
    for descriptor in filter(None, (REQUESTS, REPLIES, PEERS)):
        os.set_inheritable(descriptor, False)
    carry_out(serve())


if __name__ == "__main__":
    main()
