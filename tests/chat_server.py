"""A local stand-in for an OpenAI-compatible endpoint."""

import json
import threading
from contextlib import contextmanager
from types import SimpleNamespace

from loopback import QuietHandler, listening


@contextmanager
def chatting(answer, refusing=()):
    """`answer` takes a question and the count of requests so far, and returns text or an HTTP status.

    A request with a parameter that it is `refusing` gets an error that names the first.
    """
    site, lock = SimpleNamespace(requests=[]), threading.Lock()

    class Handler(QuietHandler):
        def do_POST(self):
            body = json.loads(self.rfile.read(int(self.headers["Content-Length"])))
            with lock:
                site.requests.append((self.path, body))
                count = len(site.requests)
            reply = answer(body["messages"][0]["content"][1]["text"], count)
            content = json.dumps({"choices": [{"message": {"content": reply}}]}).encode()
            if unsupported := [name for name in refusing if name in body]:
                reply, content = 400, json.dumps({"error": {"param": unsupported[0]}}).encode()
            self.send_response(reply if isinstance(reply, int) else 200)
            self.send_header("Content-Length", len(content))
            self.end_headers()
            self.wfile.write(content)

    with listening(Handler) as url:
        site.url = f"{url}/v1"
        yield site
