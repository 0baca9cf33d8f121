"""A local web server with ranges, that can be told to break connections."""

import zlib
from contextlib import contextmanager
from types import SimpleNamespace

from loopback import QuietHandler, listening


@contextmanager
def serving(files):
    """Serve {name: bytes}. Each number put in `breaks` ends one response after that many bytes."""
    site = SimpleNamespace(files=files, breaks=[], sent=[])

    class Handler(QuietHandler):
        def do_HEAD(self):
            content = files.get(self.path.lstrip("/"))
            if content is None:
                return self.send_error(404)
            tag = f'"{zlib.crc32(content)}"'
            ranged = "Range" in self.headers and self.headers.get("If-Range", tag) == tag
            self.send_response(206 if ranged else 200)
            if ranged:
                first, _, last = self.headers["Range"].removeprefix("bytes=").partition("-")
                part = content[int(first) : int(last) + 1 if last else None]
                self.send_header("Content-Range", f"bytes {first}-{int(first) + len(part) - 1}/{len(content)}")
                content = part
            self.send_header("Content-Length", len(content))
            self.send_header("ETag", tag)
            self.end_headers()
            return content

        def do_GET(self):
            if content := self.do_HEAD():
                content = content[: site.breaks.pop(0) if site.breaks else None]
                site.sent.append(len(content))
                self.wfile.write(content)

    with listening(Handler) as url:
        site.url = url
        yield site
