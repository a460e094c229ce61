"""A web server for a dict of files, with the habits of real ones."""

import base64
from contextlib import contextmanager
from http.server import BaseHTTPRequestHandler

from curation_pipeline_tests.support.servers import http_server


@contextmanager
def serving(files, *, chunked=False, login=None):
    """Serves files on loopback, without ranges, ETags or dates, and yields the server's address.

    Args:
        files: The bytes for each path, with its exact query. As on S3, any other query is refused, and so is a HEAD
            request with a query. For a file that is None, the server hangs up.
        chunked: Whether to send files in chunks, without saying their length.
        login: The "user:password" to demand, if any.
    """

    class Handler(BaseHTTPRequestHandler):
        protocol_version = "HTTP/1.1"
        disable_nagle_algorithm = True

        def do_HEAD(self):
            """Sends the headers, and returns the file if it is to follow."""
            if login and self.headers["Authorization"] != f"Basic {base64.b64encode(login.encode()).decode()}":
                return self.send_error(401)
            if self.path not in files or (self.command == "HEAD" and "?" in self.path):
                return self.send_error(403 if "?" in self.path else 404)
            if files[self.path] is None:
                self.close_connection = True
                return None
            self.send_response(200)
            self.send_header("Connection", "close")
            if chunked:
                self.send_header("Transfer-Encoding", "chunked")
            else:
                self.send_header("Content-Length", len(files[self.path]))
            self.end_headers()
            return files[self.path]

        def do_GET(self):
            data = self.do_HEAD()
            if data is None:
                return
            try:
                self.wfile.write(_in_chunks(data) if chunked else data)
            except ConnectionError:
                self.close_connection = True  # the client wanted only the headers

        def log_message(self, *_):
            pass

    with http_server(Handler) as url:
        yield url


def _in_chunks(data, size=4000):
    """Returns the bytes in HTTP's chunked encoding, which an empty chunk ends."""
    chunks = [data[start : start + size] for start in range(0, len(data), size)]
    return b"".join(b"%x\r\n%b\r\n" % (len(chunk), chunk) for chunk in [*chunks, b""])
