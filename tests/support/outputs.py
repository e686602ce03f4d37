"""Outputs as a comparison reads them."""

import io

from envbisect.experiment.outputs import Outputs
from envbisect.experiment.sample import Sample, Seen
from envbisect.experiment.symptom import LOGGED, PRINTED, Symptom
from envbisect.measure.outputs.files import Reader
from envbisect.probe.clock.sitecustomize import ANNOUNCEMENT
from envbisect.view.base import Places, View

VERSIONS = [("torch", "2.1.2", "2.3.0"), ("six", "1.0", "2.0")]


def reader():
    return Reader(View(Places()), ["/env"], b"salt")


def text_lines(text):
    return reader().stream(io.BytesIO(text.encode(errors="surrogatepass")))


def file_lines(path):
    return reader().file(str(path))


def sample(output):
    """Of a text, which was printed, or of the lines of each source."""
    output = {PRINTED: text_lines(output)} if isinstance(output, str) else dict(output)
    return Sample("", "", 0, "ok", seen=Seen(output=output))


def compared(old, new, skewed=None, **options):
    """Unless it is told otherwise, nothing moves with the clock."""
    old, new, skewed = (list(map(sample, side)) for side in (old, new, skewed or [old[0]] * 2))
    for output in (own.seen.output for own in skewed):
        output[LOGGED] = [ANNOUNCEMENT, *output.get(LOGGED, ())]
    return Outputs(old, new, skewed, VERSIONS, Symptom("difference", **options))


def verdict(*runs, **options):
    reading = compared(*runs, **options)
    return "differs" if reading.sought else "unsure" if reading.unsure else "same"
