"""Serves a folder over HTTP, for a password."""

import base64
import http.server


class Guarded(http.server.SimpleHTTPRequestHandler):
    def send_head(self):
        if self.headers.get("Authorization") == "Basic " + base64.b64encode(b"me:hunter2").decode():
            return super().send_head()
        self.send_response(401)
        self.send_header("WWW-Authenticate", "Basic")
        self.end_headers()
        return None

    def log_message(self, *_):
        pass
