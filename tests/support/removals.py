"""Two wheels whose 1.1 warns of what their 2.0 removes. Each also warns of something that stays."""

from tests.support.bundles import add_pytest
from tests.support.channel import add_wheel

_ALWAYS = """
import warnings
warnings.warn("{0}.settings is deprecated", DeprecationWarning)
def scale(n):
    warnings.warn("scale() is deprecated; use {0}_area()", FutureWarning, stacklevel=2)
    return n
"""
_WARNING = "warnings.warn('{0}_area() is deprecated', DeprecationWarning)"


def upgraded(desk, *names, first="1.0"):
    """Only those `names` change."""
    (wheels := desk.folder.with_name(desk.folder.name + "-wheels")).mkdir()
    desk.wheels = wheels
    add_pytest(wheels)
    add_wheel(wheels, "unused", "1.0")
    for name in ("disc", "ring"):
        for version, body in (("1.0", "pass"), ("1.1", _WARNING), ("2.0", "")):
            area = f"def {{0}}_area(n):\n    {body}\n    return 3 * n" if body else ""
            add_wheel(wheels, name, version, (_ALWAYS + area).format(name))
    sides = {"old.yml": first, "new.yml": "2.0"}
    return [
        desk.env(
            file, pip=["pytest", "unused", *(f"{n}=={version if n in names else first}" for n in ("disc", "ring"))]
        )
        for file, version in sides.items()
    ]
