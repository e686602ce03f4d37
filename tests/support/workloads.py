"""Sources for the benchmarks and scripts that tests write."""

# Benchmarks in the quick tests advance the probe's clock instead of working, so their timings are exact.
FAKE_CLOCK = """
import time
_now = 0.0
time.perf_counter = lambda: _now
def spend(seconds):
    global _now
    _now += seconds
"""
# From the fifth block on, it waits for as long as there is a file named hold. The folder has to be --writable.
HOLD = """
import os
while os.path.exists("hold") and int(os.environ["PYTHONHASHSEED"]) > 3:
    open("held", "w")
    time.sleep(0.05)
"""

ENGINE = "import engine\ndef step(_): spend(engine.COST)"

# A torch with a GPU that is not NVIDIA's. Its work takes no time until it is waited for.
FAKE_TORCH = """
    import sys, types
    from types import SimpleNamespace as Space
    torch = sys.modules["torch"] = types.ModuleType("torch")
    queued = []
    def refuse():
        raise RuntimeError("cuDNN version incompatibility")
    torch.__dict__.update(
        __version__="2.0", version=Space(cuda=CUDA), manual_seed=id, get_num_threads=lambda: 1,
        backends=Space(cudnn=Space(version=refuse)),
        cuda=Space(
            is_available=lambda: bool(CUDA), is_initialized=lambda: bool(CUDA),
            synchronize=lambda: [spend(queued.pop()) for _ in list(queued)], max_memory_allocated=lambda _: 7,
        ),
    )
    def setup(device):
        assert device == ("cuda" if CUDA else "cpu")
    def step(_):
        queued.append(0.06) if CUDA else spend(0.06)
        yield "forward"
        yield "loss"
        queued.append(0.1)
    """

# As torch's store does it.
RENDEZVOUS = """
import os, socket
RANK, ADDRESS = int(os.environ["RANK"]), (os.environ["MASTER_ADDR"], int(os.environ["MASTER_PORT"]))
if RANK == 0:
    server = socket.create_server(ADDRESS)
    peers = [server.accept()[0] for _ in range(int(os.environ["WORLD_SIZE"]) - 1)]
else:
    peers = [socket.socket()]
    while peers[0].connect_ex(ADDRESS):
        time.sleep(0.01)
def collective():
    for peer in peers:
        peer.send(b"x")
        assert peer.recv(1)
"""
IN_ONE_RANK = (
    RENDEZVOUS + "import engine\ndef step(_):\n    collective()\n    spend(engine.COST if RANK == 1 else 0.005)\n"
)
