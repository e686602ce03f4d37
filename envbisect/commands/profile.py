"""Profiles one environment."""

from contextlib import closing
from dataclasses import dataclass
from pathlib import Path

from envbisect.commands.cpu_build import offer_cpu_build
from envbisect.commands.given import Inputs
from envbisect.explain.profile import Profile
from envbisect.measure.conditions import Conditions
from envbisect.measure.session import check_device, open_executor
from envbisect.resolve.resolver import Resolved, Resolver


@dataclass(frozen=True)
class Profiled:
    environment: Resolved
    conditions: Conditions
    profile: Profile
    runtime: str
    notes: tuple[str, ...]


def profile(environment: Path, conditions: Conditions, resolver: Resolver) -> Profiled:
    (resolved,) = Inputs([environment], resolver, conditions.runtime.name).as_they_are()
    offer_cpu_build([resolved], conditions, resolver.cache, resolver.progress)
    doubts = check_device({resolved.label: resolved.lock}, conditions)
    with closing(open_executor([resolved.lock], conditions, resolver.cache, resolver.progress)) as executor:
        found = Profile.of(executor.profile(resolved.lock, resolved.label))
    notes = (*resolved.notes, *doubts, *executor.runtime.notes, *found.notes)
    return Profiled(resolved, conditions, found, executor.runtime.name, notes)
