"""Generated jobs that leave values in many places, among much that is no result."""

PRELUDE = """
import datetime, gzip, json, logging, os, pickle, random, sqlite3, struct, sys, tempfile, time, warnings, zipfile
import engine
NEW = engine.COST > 0.02
logging.basicConfig(level="INFO", format="%(asctime)s %(process)d %(levelname)s %(message)s")
returned, began = [], time.time()

def write(path, data):
    os.makedirs(os.path.dirname(path) or ".", exist_ok=True)
    with open(path, "wb") as file:
        file.write(data if isinstance(data, bytes) else data.encode())

def among(count, value):
    return [value if n == count * 5 // 6 else n / 8 for n in range(count)]

def npy(numbers):
    head = str({"descr": "<f8", "fortran_order": False, "shape": (len(numbers),)}).ljust(117) + "\\n"
    return b"\\x93NUMPY\\1\\0v\\0" + head.encode() + struct.pack(f"<{len(numbers)}d", *numbers)

def shuffled(items):
    return sorted(items, key=lambda _: os.urandom(4))

class Result:
    def __init__(self, score):
        self.score = score
"""

# Each leaves the value X somewhere.
PLACES = {
    "printed": "print('survival time:', X)",
    "with-a-unit": "print(f'{X} m/s')",
    "beside-a-time": "print(f'{X} s, in {time.time() - began:.3f} s')",
    "overwritten": "print(f'loss {X}', end='\\r'); print('done')",
    "logged": "logging.info('loss %s', X)",
    "in-a-bar": "sys.stderr.write(f'\\rfit: 100%|###| 3/3 [00:00<00:00, {time.time() % 9:.2f}it/s, loss={X}]\\n')",
    "late-printed": "for n in among(9000, X): print('value', n)",
    "late-logged": "for n in among(9000, X): logging.info('value %s', n)",
    "long-line": "print(among(3000, X))",
    "unordered": "for n in shuffled(enumerate(among(30, X))): print('worker', *n)",
    "returned": "returned.append({'loss': X})",
    "late-returned": "returned.append(among(2500, X))",
    "long-returned": "returned.append('a' * 3000 + str(X))",
    "attribute": "returned.append(Result(X))",
    "json": "write('out/metrics.json', json.dumps({'at': time.time(), 'engine': engine.VERSION, 'loss': X}))",
    "log-file": "write('train.log', f'{datetime.datetime.now()} loss {X}')",
    "in-home": "write(os.path.expanduser('~/results/a.txt'), str(X))",
    "temporary": "write(tempfile.mkdtemp() + '/a.txt', str(X))",
    "dated-folder": "write(f'runs/{time.time():.3f}/a.csv', f'loss\\n{X}')",
    "file-name": "write(f'ckpt/loss={X}.txt', '')",
    "one-of-many": "for n, x in enumerate(among(60, X)): write(f'parts/{n}.tsv', str(x))",
    "array": "write('a.npy', npy(among(5000, X)))",
    "pickle": "write('a.pkl', pickle.dumps({'at': time.time(), 'best': X}))",
    "checkpoint": "with zipfile.ZipFile('a.pt', 'w') as z: z.writestr('a/data.pkl', pickle.dumps({'best': X}, 2))",
    "packed": "write('a.txt.gz', gzip.compress(str(X).encode()))",
    "database": "with sqlite3.connect('a.db') as db: db.execute(f'create table if not exists a as select {X} as x')",
    "bytes": "write('a.raw', struct.pack('2d', 0, X))",
}

# None is a changed result, though each differs between the two sides.
NOISE = {
    "seconds": "time.sleep(0.01 + 0.1 * NEW); print(f'all in all {time.time() - began:.1f}')",
    "clock-face": ("print('Training', datetime.timedelta(seconds=int(time.time() - began + NEW)))"),
    "rate": "t = time.perf_counter(); time.sleep(0.01 + 0.03 * NEW); print('speed', 5 / (time.perf_counter() - t))",
    "time-in-a-file": "write('speed.json', json.dumps({'fit': round(time.time() - began + 2 * NEW)}))",
    "date": "print('on', datetime.datetime.now()); logging.info('begun')",
    "coarse-date": "write('name.txt', datetime.datetime.fromtimestamp(time.time() // 5 * 5).strftime('run-%M-%S'))",
    "paths": "print(sys.prefix, engine.__file__, tempfile.mkdtemp(), object()); write('where.txt', sys.executable)",
    "order": "for n in shuffled(range(25)): print('task', n, 'gives', n * n % 7)",
    "order-of-kinds": "for n in shuffled(['alpha ready', 'beta 2', 'gamma 3 4', 'delta']): logging.info(n)",
    "order-in-a-file": "write('done.txt', '\\n'.join(f'{n},{n % 3}' for n in shuffled(range(8000))))",
    "warning": "if NEW: warnings.warn('fit(n=3) will go in 4.0', FutureWarning)",
    "printed-warning": "if NEW: print('WARNING: 2 options are deprecated')",
    "old-warning": "if not NEW: logging.warning('the slow path is taken')",
    "log-line": "if NEW: logging.info('using backend 2 of 3')",
    "bar": "for n in range(4 * NEW): sys.stderr.write(f'\\r{25 * n}%|#  | {n}/4 [00:00<00:01, 3.1it/s]')",
    "version": "write('about.json', json.dumps({'engine_version': engine.VERSION})); print('engine', engine.VERSION)",
}


def job(rng, changed=None, noise=()):
    """A benchmark. Its value at the place `changed` is another from engine 1.3 on."""
    places = dict.fromkeys([*rng.sample(sorted(PLACES), 4), *([changed] if changed else [])])
    parts = [NOISE[name] for name in dict.fromkeys([*rng.sample(sorted(NOISE), 4), *noise])]
    for place in places:
        value = round(rng.uniform(1, 90), 2)
        other = round(value + rng.choice([0.01, 0.5, 30]), 2) if place == changed else value
        parts.append(f"X = {other} if NEW else {value}\n{PLACES[place]}")
    rng.shuffle(parts)
    return "\n".join([PRELUDE, *parts, "def step(_): return returned"])
