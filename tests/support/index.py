"""A pip index over HTTP, which serves a folder of wheels as well or as badly as a test wants."""

import hashlib
import json
import re
import threading
from contextlib import contextmanager, suppress
from http.server import BaseHTTPRequestHandler, ThreadingHTTPServer
from types import SimpleNamespace
from urllib.parse import quote, unquote


@contextmanager
def serving(folder, days=None, ranges=True, yanked=(), as_html=False):
    """`days` are the upload times by version. Without them it tells none."""
    state = SimpleNamespace(sent=0, failures=0, pythons={})

    def page(name):
        files = [
            {
                "filename": file.name,
                "url": f"{state.url}/../files/{quote(file.name)}".replace("/simple/..", ""),
                "yanked": file.name.split("-")[1] in yanked,
                "requires-python": state.pythons.get(file.name.split("-")[1]),
                "hashes": {"sha256": hashlib.sha256(file.read_bytes()).hexdigest()},
                **({"upload-time": f"{days[file.name.split('-')[1]]}T00:00:00Z"} if days else {}),
            }
            for file in sorted(folder.glob(f"{name.replace('-', '[-_]')}-*.whl"))
        ]
        if files and as_html:
            links = (f'<a href="{f["url"]}" data-upload-time="{f["upload-time"]}">{f["filename"]}</a>' for f in files)
            return f"<html><body>{''.join(links)}</body></html>".encode()
        return json.dumps({"meta": {"api-version": "1.0"}, "name": name, "files": files}).encode() if files else None

    class Handler(BaseHTTPRequestHandler):
        def do_GET(self):
            kind, _, name = unquote(self.path).strip("/").partition("/")
            content = page(name) if kind == "simple" else (folder / name).exists() and (folder / name).read_bytes()
            if state.failures or not content:
                state.failures, status = max(0, state.failures - 1), 503 if state.failures else 404
                return self.send_error(status)
            asked = ranges and re.fullmatch(r"bytes=(\d*)-(\d*)", self.headers.get("Range", ""))
            self.send_response(206 if asked else 200)
            if asked:
                size = len(content)
                first = int(asked[1]) if asked[1] else max(0, size - int(asked[2]))
                content = content[first : int(asked[2]) + 1 if asked[1] and asked[2] else size]
                self.send_header("Content-Range", f"bytes {first}-{first + len(content) - 1}/{size}")
            self.send_header("Accept-Ranges", "bytes" if ranges else "none")
            of_a_page = "text/html" if as_html else "application/vnd.pypi.simple.v1+json"
            self.send_header("Content-Type", of_a_page if kind == "simple" else "a/b")
            self.send_header("Content-Length", str(len(content)))
            self.end_headers()
            if self.command == "GET":
                state.sent += len(content)
                with suppress(OSError):
                    self.wfile.write(content)
            return None

        do_HEAD = do_GET

        def log_message(self, *_):
            pass

    with ThreadingHTTPServer(("127.0.0.1", 0), Handler) as http:
        threading.Thread(target=http.serve_forever, args=[0.05], daemon=True).start()
        state.url = f"http://127.0.0.1:{http.server_port}/simple"
        yield state
        http.shutdown()
