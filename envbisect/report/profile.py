"""The answer of `envbisect profile`."""

from collections import Counter
from collections.abc import Iterable, Iterator, Mapping
from pathlib import Path
from typing import Any

from envbisect.commands.profile import Profiled
from envbisect.experiment.metric import Metric
from envbisect.explain.operators import Spent
from envbisect.explain.patterns import findings
from envbisect.explain.profile import Profile
from envbisect.measure.workload import Command
from envbisect.report.inspection import relaxation_lines, relaxations_json
from envbisect.report.words import SCHEMA
from envbisect.report.workload import facts_json, workload_json

_MOST_ROWS = 12
_seconds = Metric().show


def profile_json(profiled: Profiled, out: Path) -> dict[str, Any]:
    profile, operators = profiled.profile, profiled.profile.operators
    scale = 1.0 if profile.on_gpu else operators.host_scale(profile.step)
    counts, seconds = Counter[str](), dict[str, float]()
    for nodes in profile.nodes:
        counts[nodes.type] += nodes.count
        seconds[nodes.type] = seconds.get(nodes.type, 0.0) + nodes.seconds
    return {
        "schema": SCHEMA,
        "input": profiled.environment.label,
        "lock": profiled.environment.lock.id,
        "workload": workload_json(profiled.conditions.workload, profile.seen.stepping),
        "step": profile.step,
        "first_steps": list(profile.first_steps),
        "warm_up": profile.warm_up,
        "phases": dict(profile.phases),
        "forward": profile.forward,
        "backward": profile.backward,
        "findings": findings_json(profile),
        "graph": {
            "nodes": counts.total(),
            "types": [{"name": name, "count": count, "seconds": seconds[name]} for name, count in counts.most_common()],
            "lines": [
                {"name": n.type, "count": n.count, "seconds": n.seconds, "line": n.line.place, "code": n.line.code}
                for n in profile.nodes[:_MOST_ROWS]
            ],
        },
        "lines": [
            {"name": line.place, "seconds": share * profile.step, "code": line.code}
            for line, share in Counter(profile.lines).most_common(_MOST_ROWS)
            if share >= 0.005
        ],
        "operators": _longest(profile, operators.by_name.values(), scale),
        "kernels": _longest(profile, operators.kernels.values(), 1.0),
        "functions": _shares(profile.functions, profile.step),
        "packages": _shares(profile.packages, profile.step),
        "facts": facts_json(profile.seen),
        "runtime": profiled.runtime,
        "relaxations": relaxations_json([profiled.environment]),
        "warnings": list(profiled.notes),
        "summary": "\n".join(_summary(profiled)),
        "footer": f"One process, on {'the GPU' if profile.on_gpu else 'the CPU'}. Report: {out / 'profile.html'}",
    }


def findings_json(profile: Profile) -> list[dict[str, Any]]:
    return [{**vars(found), "line": found.line.place, "code": found.line.code} for found in findings(profile)]


def _longest(profile: Profile, table: Iterable[Spent], scale: float) -> list[dict[str, Any]]:
    return [
        {
            "name": spent.name,
            "seconds": spent.seconds(profile.on_gpu) * scale,
            "calls": spent.calls,
            "shapes": spent.shapes,
            "line": profile.line_of(spent.node).place,
        }
        for spent in sorted(table, key=lambda spent: -spent.seconds(profile.on_gpu))[:_MOST_ROWS]
    ]


def _shares(shares: Mapping[str, float], step: float) -> list[dict[str, Any]]:
    return [
        {"name": name, "seconds": share * step}
        for name, share in Counter(shares).most_common(_MOST_ROWS)
        if share >= 0.005
    ]


def _summary(profiled: Profiled) -> Iterator[str]:
    profile, label = profiled.profile, profiled.environment.label
    if isinstance(profiled.conditions.workload, Command):
        yield f"A run takes {_seconds(profile.step)} in {label}. For phases and patterns, use --script."
    else:
        yield f"A step takes {_seconds(profile.step)} in {label}, and the first one {_seconds(profile.first_steps[0])}."
    if stepping := profile.seen.stepping:
        yield f"A step is {stepping.description}."
    if profile.backward and profile.forward:
        passes = f"{_seconds(profile.backward)} against {_seconds(profile.forward)}"
        ratio = profile.backward / profile.forward
        yield f"Backward takes {ratio:.1f}x as long as all before it ({passes}). About 2x is usual."
    if profile.seen.torch and not findings(profile):
        yield "None of the known patterns shows."
    yield from (f"Note: {note}" for note in profiled.notes)
    yield from relaxation_lines([profiled.environment])
