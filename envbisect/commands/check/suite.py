"""The benchmarks of a check: the built-in suite, or a site's own from a YAML file."""

import math
import re
from collections.abc import Sequence
from dataclasses import dataclass, replace
from pathlib import Path

import yaml

from envbisect.errors import BadInput
from envbisect.experiment.metric import Metric
from envbisect.experiment.symptom import Symptom
from envbisect.inputs.text import Text
from envbisect.inputs.yaml_nodes import YamlFile
from envbisect.measure.workload import Benchmark, Command, Workload, chosen_workload, with_ranks

BUILT_IN = ("resnet50", "transformer", "matmul", "dataloader")
_ENTRY_KEYS = (
    "name",
    "bench",
    "params",
    "script",
    "loop",
    "stmt",
    "setup",
    "command",
    "ranks",
    "metric",
    "threshold",
    "compare_loss",
)


@dataclass(frozen=True)
class Case:
    name: str
    workload: Workload
    metric: Metric
    threshold: float
    compare_loss: bool = True
    symptom: Symptom | None = None  # that is sought in place of a slowdown

    @property
    def title(self) -> str:
        """No two cases of a check share one."""
        return f"{self.name} ({self.symptom.find})" if self.symptom else self.name

    @classmethod
    def of(cls, workload: Workload, metric: Metric, threshold: float) -> "Case":
        if isinstance(workload, Benchmark | Command):
            name = workload.file.stem if isinstance(workload, Benchmark) else "command"
        else:
            name = Path(workload.file).stem or workload.module or "stmt"
        return cls(name, workload, metric, threshold)


def distinct(cases: Sequence[Case]) -> list[Case]:
    """Namesakes are numbered."""
    taken: dict[str, Case] = {}
    for case in cases:
        name, number = case.name, 1
        while name in taken:
            number += 1
            name = f"{case.name}-{number}"
        taken[name] = replace(case, name=name)
    return list(taken.values())


def read_suite(path: Path, threshold: float, is_timed: bool = True) -> list[Case]:
    """Paths of benchmarks start at the file's folder. `threshold` holds where the file sets none."""
    file = YamlFile(Text.read(path))
    _refuse_unknown(file, file.sections, ("threshold", "benchmarks"))
    threshold = _threshold(file, file.sections.get("threshold"), threshold)
    entries = file.sequence(file.sections.get("benchmarks"), "benchmarks")
    if not entries:
        raise BadInput(f"{path} lists no benchmarks.", "Write 'benchmarks:', and under it lines like '- resnet50'.")
    return distinct([_case(file, entry, threshold, is_timed) for entry in entries])


def _case(file: YamlFile, entry: yaml.Node, threshold: float, is_timed: bool) -> Case:
    fields: dict[str, yaml.Node] = (
        {"bench": entry} if isinstance(entry, yaml.ScalarNode) else file.mapping(entry, "a benchmark")
    )
    _refuse_unknown(file, fields, _ENTRY_KEYS)
    texts = {name: file.text(node, name) for name, node in fields.items() if name != "params"}
    params = {name: file.text(node, name) for name, node in file.mapping(fields.get("params"), "params").items()}
    bench, command, script, loop = (texts.get(name, "").strip() for name in ("bench", "command", "script", "loop"))
    stmt, setup = ([texts[name]] if name in texts else [] for name in ("stmt", "setup"))
    if sum(map(bool, (bench, command, script, stmt))) != 1 or (params and not bench):
        problem = "a benchmark takes either bench: with its params:, or script:, stmt: or command:"
        raise file.error(entry, problem, "Give one of them.")
    if texts.get("compare_loss", "true").lower() not in ("true", "false"):
        raise file.error(fields["compare_loss"], "compare_loss is neither true nor false", "Write one of them.")
    if not re.fullmatch("[1-9][0-9]{0,2}", texts.get("ranks", "1")):
        raise file.error(fields["ranks"], f"ranks '{texts['ranks']}' is no number of processes", "Write one like 4.")
    try:
        given = bench, params, command, script, loop, stmt, setup
        workload, metric = chosen_workload(texts.get("metric", "step"), *given, folder=file.folder, is_timed=is_timed)
        workload = with_ranks(workload, int(texts["ranks"]), 0) if "ranks" in texts else workload
    except BadInput as error:
        raise file.error(entry, error.cause.removesuffix("."), error.next_step) from None
    case = Case.of(workload, metric, _threshold(file, fields.get("threshold"), threshold))
    return replace(
        case, name=texts.get("name") or case.name, compare_loss=texts.get("compare_loss", "").lower() != "false"
    )


def _threshold(file: YamlFile, node: yaml.Node | None, default: float) -> float:
    if node is None:
        return default
    text = file.text(node, "threshold")
    if not (re.fullmatch(r"[0-9]+(\.[0-9]+)?", text) and 1 < float(text) < math.inf):
        raise file.error(node, f"the threshold '{text}' is not a ratio above 1", "Write 1.05 for 5%.")
    return float(text)


def _refuse_unknown(file: YamlFile, fields: dict[str, yaml.Node], known: Sequence[str]) -> None:
    for name in fields:
        if name not in known:
            raise file.error(fields[name], f"'{name}' is not known here", f"Use one of: {', '.join(known)}.")
