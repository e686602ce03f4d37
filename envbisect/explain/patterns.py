"""Causes of a slow step that no upgrade is needed for. Each is named only from what a profile shows."""

import re
from collections.abc import Callable, Iterable
from dataclasses import dataclass, field

from envbisect.experiment.metric import Metric
from envbisect.explain.profile import Line, Nodes, Profile

_show = Metric().show

LOOP_NODES = 100  # from one line, in one step. No stack of layers has that many.
LOOP_MATRICES = 32
NOTABLE_SHARE = 0.15  # of a step
BLOW_UP = 20  # of a gradient, over the part of it that was used
BUSY_GPU = 0.5
TINY_CALL = 15e-6
MANY_CALLS = 1000

_INDEXING = re.compile(r"(Select|Slice|Index|IndexPut|IndexPutImpl|IndexSelect|Narrow|AsStrided)Backward\d*|CopySlices")
_SLICING = re.compile(r"(Select|Slice|Index|IndexSelect|Narrow|Split|SplitWithSizes|Unbind)Backward\d*")
_LINEAR_ALGEBRA = re.compile(r"(?i)(linalg\w*|\w*(inverse|cholesky|potrf|solve|gesv|det|svd|eig|qr)\w*)Backward\d*")


@dataclass(frozen=True)
class Finding:
    pattern: str
    title: str
    evidence: str
    remedy: str
    line: Line = field(default_factory=Line)


def findings(profile: Profile) -> list[Finding]:
    """The host's overhead is named last, and on a CPU only if nothing else explains it."""
    found = [finding for detect in _DETECTORS if (finding := detect(profile))]
    if (profile.on_gpu or not found) and (overhead := _host_bound(profile)):
        found.append(overhead)
    return found


def _share(profile: Profile, rows: Iterable[Nodes]) -> float:
    return sum(nodes.seconds for nodes in rows) / profile.step


def _shape(lengths: Iterable[int]) -> str:
    return " x ".join(map(str, lengths)) or "one element"


def _unbatched_matrices(profile: Profile) -> list[Nodes]:
    rows = [nodes for nodes in profile.nodes if _LINEAR_ALGEBRA.fullmatch(nodes.type) and len(nodes.made) == 2]
    return [nodes for nodes in rows if nodes.count >= LOOP_MATRICES]


def _matrix_by_matrix(profile: Profile) -> Finding | None:
    if not (rows := _unbatched_matrices(profile)):
        return None
    in_loop = [nodes for nodes in profile.nodes if nodes.count >= min(row.count for row in rows)]
    if _share(profile, in_loop) < NOTABLE_SHARE:
        return None
    return Finding(
        "matrix-by-matrix",
        "Linear algebra is done matrix by matrix",
        f"A step makes {rows[0].count:,} {rows[0].type} nodes, each for one matrix of {_shape(rows[0].made)}. The "
        f"loop's {sum(nodes.count for nodes in in_loop):,} nodes take {_share(profile, in_loop):.0%} of a step.",
        "Stack the matrices, and call each function once on the whole batch.",
        rows[0].line,
    )


def _indexing_in_a_loop(profile: Profile) -> Finding | None:
    """A loop over matrices indexes too, and batching it cures both."""
    least = max([LOOP_NODES, *(3 * nodes.count for nodes in _unbatched_matrices(profile))])
    rows = [nodes for nodes in profile.nodes if _INDEXING.fullmatch(nodes.type) and nodes.count >= least]
    if _share(profile, rows) < NOTABLE_SHARE:
        return None
    return Finding(
        "indexing-in-a-loop",
        "Tensors are indexed piece by piece in a loop",
        f"A step makes {sum(nodes.count for nodes in rows):,} indexing nodes ({rows[0].count:,} {rows[0].type} from "
        f"one line). Each fills a gradient of its whole tensor, and they take {_share(profile, rows):.0%} of a step.",
        "Replace the loop by one call, such as scatter_add_, index_add_ or gather; or iterate over unbind().",
        rows[0].line,
    )


def _whole_size_cost(profile: Profile, *rows: Nodes) -> float:
    """The nodes' own share, and that of the older nodes and the leaves that their large gradients go on to."""
    lasting = (nodes for nodes in profile.nodes if nodes.type == "AccumulateGrad" or not nodes.line.place)
    return _share(profile, [*rows, *(nodes for nodes in lasting if any(nodes.given == row.made for row in rows))])


def _slice_of_the_data_set(profile: Profile) -> Finding | None:
    for row in profile.nodes:
        is_one_batch = _SLICING.fullmatch(row.type) and row.count < LOOP_MATRICES and row.growth >= BLOW_UP
        if is_one_batch and (share := _whole_size_cost(profile, row)) >= NOTABLE_SHARE:
            return Finding(
                "slice-of-a-large-tensor",
                "Each batch is a slice of one large tensor in the graph",
                f"{row.type} turns a gradient of {_shape(row.given)} into one of {_shape(row.made)}, "
                f"{row.growth:,.0f} times as large. That takes {share:.0%} of a step, and grows with the tensor.",
                "Keep the data out of the graph: detach() it, or make it without requires_grad.",
                row.line,
            )
    return None


def _dense_embedding(profile: Profile) -> Finding | None:
    rows = [n for n in profile.nodes if re.fullmatch(r"Embedding(Bag)?Backward\d*", n.type) and n.growth >= BLOW_UP]
    if not rows or (share := _whole_size_cost(profile, *rows)) < NOTABLE_SHARE:
        return None
    return Finding(
        "dense-embedding-gradient",
        "An embedding has a dense gradient",
        f"A step looks up at most 1 in {rows[0].growth:,.0f} of its rows, and fills a gradient of all "
        f"{_shape(rows[0].made)}. Such gradients take {share:.0%} of a step, before the optimizer reads them.",
        "Pass sparse=True to the embedding, with an optimizer that takes it (SGD, Adagrad or SparseAdam).",
        rows[0].line,
    )


def _shapes_planned_again(profile: Profile) -> Finding | None:
    planning = profile.planning
    if planning.steps < 0.75 or planning.ratio < 1.5 or planning.seconds < NOTABLE_SHARE / 2 * profile.step:
        return None
    is_tuning = profile.setting("cudnn.benchmark")
    return Finding(
        "shapes-planned-again",
        "Convolutions are planned again at each step",
        f"{planning.steps:.0%} of the steps bring new shapes ({'; '.join(map(_shape, planning.shapes))}). The forward "
        f"convolutions take {planning.ratio:.1f} times as long as on a second run (+{_show(planning.seconds)}).",
        "Pad, crop or bucket the inputs to a few sizes."
        + (" Switch cudnn.benchmark off: it tunes each new shape." if is_tuning else ""),
        planning.line,
    )


def _warm_up(profile: Profile) -> Finding | None:
    if profile.warm_up < max(1.0, 5 * profile.step):
        return None
    return Finding(
        "warm-up",
        "The first step is not typical",
        f"It takes {_show(profile.first_steps[0])}, and a later one {_show(profile.step)}.",
        "Leave the first steps out of any timing: they load, plan and tune. --metric first-step bisects that cost.",
    )


def _tf32_is_off(profile: Profile) -> Finding | None:
    """cuDNN's and cuBLAS's kernels for cards that have TF32 carry their number types in their names."""
    kernels = profile.operators.kernels
    full = [
        k
        for name, k in kernels.items()
        if re.match(r"sm(8|9|1\d)\d_.*f32f32|ampere_sgemm", name) and "tf32" not in name
    ]
    share = sum(kernel.device for kernel in full) / (profile.operators.total(on_device=True) or 1)
    if share < BUSY_GPU:
        return None
    is_overridden = profile.setting("NVIDIA_TF32_OVERRIDE") == "0"
    return Finding(
        "tf32-off",
        "The GPU multiplies in full float32, without its tensor cores",
        f"Kernels that do not use TF32 take {share:.0%} of its time.",
        ("Unset NVIDIA_TF32_OVERRIDE" if is_overridden else "Set allow_tf32 in torch.backends.cudnn and cuda.matmul")
        + ", if 10 bits of mantissa are enough.",
    )


def _untuned_convolutions(profile: Profile) -> Finding | None:
    operators = profile.operators
    works = (spent for work, table in operators.by_work.items() if work.is_backward and "conv" in work.name.lower()
             for spent in table.values())  # fmt: skip
    share = sum(spent.device for spent in works) / (operators.total(on_device=True) or 1)
    is_untuned = profile.setting("cudnn.benchmark") is False and not profile.planning.steps
    if not is_untuned or share < BUSY_GPU or not 0 < 6 * profile.forward <= profile.backward or _tf32_is_off(profile):
        return None
    return Finding(
        "untuned-convolutions",
        "cuDNN's untuned choice is slow for the backward convolutions",
        f"Backward takes {profile.backward / profile.forward:.0f} times as long as forward, and convolutions are "
        f"{share:.0%} of the GPU's time. The shapes do not change, and cudnn.benchmark is off.",
        "Try torch.backends.cudnn.benchmark = True. It makes the first step much longer.",
    )


def _host_bound(profile: Profile) -> Finding | None:
    operators = profile.operators
    if profile.on_gpu:
        busy = operators.total(on_device=True) / profile.step
        is_bound, how = 0 < busy < BUSY_GPU, f"The GPU works for {busy:.0%} of a step"
    else:
        each = profile.step / max(1, operators.calls)
        is_bound, how = operators.calls >= MANY_CALLS and each < TINY_CALL, f"A call takes {_show(each)} on average"
    if not is_bound:
        return None
    return Finding(
        "host-bound",
        "The step is bound by the host's overhead",
        f"{how}, and a step makes {operators.calls:,.0f} calls into torch.",
        "Do more in each call: a larger batch, no Python loop over small tensors, or torch.compile.",
    )


_DETECTORS: tuple[Callable[[Profile], Finding | None], ...] = (
    _matrix_by_matrix,
    _indexing_in_a_loop,
    _slice_of_the_data_set,
    _dense_embedding,
    _shapes_planned_again,
    _tf32_is_off,
    _untuned_convolutions,
    _warm_up,
)
