"""Which warning has foretold a failure."""

import json
import os
import subprocess
import sys

import pytest

from envbisect.experiment.symptom import Failure
from envbisect.explain.forewarnings import foretelling
from envbisect.measure.errands import Frame, Heard
from envbisect.model.lock import Key
from envbisect.probe.listener import sitecustomize

LIB, OTHER = Key("pip", "lib"), Key("pip", "other")
FAILING, ELSEWHERE = 7, 3
NO_SIZE = "AttributeError: 'Frame' object has no attribute 'size'"
NO_QUOTE = "ImportError: cannot import name 'url_quote' from 'lib.urls' (lib/urls.py)"
STILL = "The default of axis will change"
NO_FLOATS = "TypeError: periods must be an integer, not float"


@pytest.mark.parametrize(
    ("failure", "warning", "line", "owner", "is_related"),
    [
        (NO_QUOTE, "'lib.urls.url_quote' is deprecated. Use 'urllib.parse.quote' instead.", ELSEWHERE, LIB, True),
        (NO_QUOTE, "'lib.urls.url_quote_plus' is deprecated.", FAILING, LIB, False),
        (NO_QUOTE, "'lib.urls.escape' is deprecated. Use 'url_quote' instead.", FAILING, LIB, False),
        (NO_QUOTE, "'other.url_quote' is deprecated.", ELSEWHERE, OTHER, False),
        (NO_QUOTE, "lib.urls will be removed", FAILING, LIB, False),
        (NO_SIZE, "The frame.size method is deprecated", FAILING, LIB, True),
        (NO_SIZE, "Series.size is deprecated", ELSEWHERE, LIB, False),
        (NO_SIZE, "The default size of a batch will change", FAILING, LIB, False),
        (NO_SIZE, "Frame.shape is deprecated", FAILING, LIB, False),
        ("AttributeError: module 'lib' has no attribute 'issuer'", "This is deprecated", FAILING, LIB, True),
        ("AttributeError: module 'lib' has no attribute 'version'", "Gone in a future version", FAILING, LIB, False),
        ("ModuleNotFoundError: No module named 'imp'", "the imp module is deprecated", FAILING, LIB, True),
        (
            "TypeError: read() got an unexpected keyword argument 'squeeze'",
            "The squeeze argument is deprecated",
            FAILING,
            LIB,
            True,
        ),
        (
            "TypeError: read() got an unexpected keyword argument 'squeeze'",
            "read(prefix=) is deprecated",
            FAILING,
            LIB,
            False,
        ),
        (
            "AttributeError: `np.float_` was removed. Use `np.float64`.",
            "`np.float_` is deprecated",
            ELSEWHERE,
            LIB,
            True,
        ),
        (NO_FLOATS, "Non-integer 'periods' will raise in a future version", FAILING, LIB, True),
        (NO_FLOATS, "Non-integer 'periods' will raise in a future version", FAILING, None, True),
        (NO_FLOATS, "Non-integer 'periods' will raise in a future version", ELSEWHERE, LIB, False),
        (NO_FLOATS, "'H' is deprecated and will be removed in a future version", FAILING, LIB, False),
        ("AssertionError: assert total(3) == 4", "total(axis=) is deprecated", FAILING, LIB, False),
        ("AssertionError: assert 3 == 4", "The default of skipna will change", ELSEWHERE, LIB, True),
        ("AssertionError: assert 3 == 4", STILL, FAILING, LIB, False),
        ("AssertionError: assert 3 == 4", "The default of skipna will change", FAILING + 1, LIB, False),
    ],
)
def test_only_a_warning_about_the_same_thing_counts(failure, warning, line, owner, is_related):
    inside = [Frame("/e/site-packages/lib/a.py", 1, "issuer", owner)] if owner else []
    heard = Heard("DeprecationWarning", warning, [*inside, Frame("/mine/work.py", line, "<module>", None)])
    traceback = (
        f'  File "/mine/work.py", line {FAILING}, in <module>\n  File "lib/python3.9/site-packages/a.py", line 3'
    )
    found = list(
        foretelling([heard], [(Failure("exception", failure), traceback)], {LIB}, lambda: [STILL], "lib 1", True)
    )
    assert bool(found) == is_related


WARNS = """
import ctypes, pickle, warnings
def warn(text): warnings.warn(text, DeprecationWarning)
warnings.resetwarnings()
warnings.simplefilter("ignore")
warn("hidden")
ctypes.pythonapi.PyErr_WarnEx(ctypes.py_object(FutureWarning), b"compiled", 1)
with warnings.catch_warnings(record=True) as caught:
    warnings.simplefilter("always")
    warn("caught"), warnings.warn("no change")
warnings.simplefilter("error")
try: warn("raised")
except DeprecationWarning as error: print(error, [str(own.message) for own in caught])
pickle.dumps(warnings.filters)
"""


def test_the_listener_hears_what_is_hidden_and_changes_nothing(tmp_path):
    (tmp_path / "sitecustomize.py").write_text("print('their own')")
    folders = f"{os.path.dirname(sitecustomize.__file__)}:{tmp_path}"
    plain, heard = (
        subprocess.run([sys.executable, "-B", "-c", WARNS], env=own, capture_output=True, text=True, check=True)
        for own in ({"PYTHONPATH": tmp_path}, {"PYTHONPATH": folders, sitecustomize.HEARD: tmp_path / "heard"})
    )
    assert (heard.stdout, heard.stderr) == (plain.stdout, plain.stderr) and "raised ['caught', 'no" in plain.stdout
    told = [json.loads(line)["message"] for line in (tmp_path / "heard").read_text().splitlines()]
    assert told == ["hidden", "compiled", "caught", "raised"]
