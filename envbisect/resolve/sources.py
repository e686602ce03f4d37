"""Which channels an input is really solved with."""

import re
from dataclasses import dataclass, field

from envbisect.errors import BadInput, EnvbisectError
from envbisect.inputs.spec import EnvironmentSpec
from envbisect.resolve.channels import FALLBACK, channel_urls, mapped, short_name
from envbisect.resolve.conda_solver import CondaSolver
from envbisect.resolve.options import Resolving
from envbisect.store.network import is_login_problem, reason
from envbisect.store.settings import condarc


@dataclass
class Sources:
    spec: EnvironmentSpec
    options: Resolving
    solver: CondaSolver
    notes: list[str] = field(default_factory=list)
    are_replaced: bool = False  # so its pins were written for other channels than these
    is_mapped: bool = False
    missing: list[str] = field(default_factory=list)  # a sentence on each channel that was left out
    _failures: list[EnvbisectError] = field(default_factory=list)

    def urls_for(self, channel: str) -> list[str]:
        """Empty if it cannot be reached."""
        target = mapped(channel, self.options.channel_map)
        if short_name(target).rpartition("/")[2] != short_name(channel).rpartition("/")[2]:
            self.are_replaced = self.is_mapped = True
            self._note(f"the channel {short_name(channel)} was mapped to {target}")
        urls = channel_urls([target], self.spec.folder)
        failures = [failure for url in urls if (failure := self.solver.failure_of(url))]
        if failures and self.options.strict:
            raise failures[0]
        if failures:
            self.are_replaced = True
            self._failures += failures
            advice = "check your login" if is_login_problem(failures[0]) else "--channel-map names a mirror"
            text = f"The channel {target} {reason(failures[0])}, and was left out ({advice})."
            self.missing += [text] * (text not in self.missing)
        return [url for url in urls if not self.solver.failure_of(url)]

    def all_urls(self, more: list[str]) -> list[str]:
        """As conda does, it adds those of .condarc unless the file says nodefaults."""
        own = [*self.options.channels, *self.spec.channels, *more]
        configured = [] if "nodefaults" in own else list(map(str, condarc().get("channels", [])))
        names = [name for name in dict.fromkeys([*own, *configured]) if name != "nodefaults"]
        if urls := list(dict.fromkeys(url for name in names for url in self.urls_for(name))):
            return urls
        if any(isinstance(failure, BadInput) and "file:" in failure.cause for failure in self._failures):
            raise self._failures[0]
        if not (urls := self.urls_for(FALLBACK)):
            raise self._failures[-1]
        if names or self.spec.conda:
            self._note(f"{FALLBACK} was used, for want of another channel")
        self.are_replaced |= self.spec.is_record
        return urls

    def default_urls(self) -> list[str]:
        """conda appends its default channel to those of a file, unless .condarc or the file says otherwise."""
        if self.spec.format != "environment.yml" or "nodefaults" in self.spec.channels or "channels" in condarc():
            return []
        urls = channel_urls([mapped(FALLBACK, self.options.channel_map)], self.spec.folder)
        return [url for url in urls if not self.solver.failure_of(url)]

    def in_channel(self, text: str) -> str:
        """A match spec, with its channel:: as it is now."""
        channel, separator, rest = text.rpartition("::")
        if not separator:
            return text
        channel = re.sub(r"/(linux-\w+|noarch)$", "", channel)
        urls = self.urls_for(channel)
        return f"{urls[0].rstrip('/')}::{rest}" if len(urls) == 1 else rest

    def _note(self, text: str) -> None:
        if (note := f"{self.spec.label}: {text}.") not in self.notes:
            self.notes.append(note)
