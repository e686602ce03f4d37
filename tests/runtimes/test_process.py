"""What the host gets of a process's output."""

import hashlib
import os
import sys
from contextlib import closing

from envbisect.runtimes.process import Child


def test_a_reader_gets_all_of_an_output_whose_start_is_dropped():
    source = "import os, time\nfor n in range(24): os.write(2, bytes([n]) * 10**6); time.sleep(0.01)\nprint()"
    read = hashlib.sha256()
    with closing(Child([sys.executable, "-c", source], os.environ)) as process:
        process.readers = [read.update]
        process.receive(60)
        assert "\0" not in process.output()
    assert read.digest() == hashlib.sha256(b"".join(bytes([n]) * 10**6 for n in range(24))).digest()
