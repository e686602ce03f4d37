"""Measures what a pure procedure asks for."""

from envbisect.experiment.experiment import Steps, T
from envbisect.measure.session import Session


class OutOfTime(Exception):
    pass


def follow(steps: Steps[T], session: Session, deadline: float) -> T:
    try:
        request = next(steps)
        while True:
            for lock in request.block.locks:
                session.name(lock, request.names.get(lock.id, "boundary"))
            if (samples := session.take(request.block, request.status, None, deadline)) is None:
                raise OutOfTime
            request = steps.send(samples)
    except StopIteration as stop:
        found: T = stop.value
        return found
