"""Old and new inputs on the generated channel."""

from tests.support.workloads import ENGINE

FILLERS = [f"filler{number}" for number in range(6)]
THIN = [f"thin{number}" for number in range(8)]


def pair(desk, old=(), new=(), **more):
    """Two files in which all the fillers change too."""
    return [
        desk.env(name, *specs, *(f"{filler}={version}" for filler in FILLERS), **{k: v[side] for k, v in more.items()})
        for side, (name, specs, version) in enumerate((("old.yml", old, "1.0"), ("new.yml", new, "2.0")))
    ]


def engines(desk, source=ENGINE):
    return [*pair(desk, ["engine=1.0"], ["engine=2.0"]), "--bench", desk.bench(source)]


def ends(desk, *names):
    names = names or ("left",)
    return [desk.env(f"{side}.yml", *(f"{name}={v}" for name in names)) for side, v in (("old", "1.0"), ("new", "2.0"))]
