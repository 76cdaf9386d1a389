"""The built book, served to a browser whose network is blocked."""

import functools
import http.server
import threading
from contextlib import contextmanager

from lgpomdp.publish import sources
from lgpomdp.publish.sphinx.pdf import launch_browser

SITE = sources.ROOT / "_build" / "html"
SUB_PATH = "/project/"


class SilentRequestHandler(http.server.SimpleHTTPRequestHandler):
    """Serves the site under a sub-path only, as GitHub Pages does."""

    def translate_path(self, path):
        is_inside = path.startswith(SUB_PATH)
        return super().translate_path(path.removeprefix(SUB_PATH) if is_inside else "absent")

    def log_message(self, *_):
        pass


@contextmanager
def serve_site():
    """Yield a function that opens a page. ``page.errors`` has its errors and blocked requests."""
    server = http.server.ThreadingHTTPServer(
        ("127.0.0.1", 0), functools.partial(SilentRequestHandler, directory=SITE)
    )
    threading.Thread(target=server.serve_forever, daemon=True).start()
    base_url = f"http://127.0.0.1:{server.server_port}{SUB_PATH}"

    def open_url(name, width=1280, scheme="light"):
        for context in browser.contexts:
            context.close()
        page = browser.new_page(viewport={"width": width, "height": 800}, color_scheme=scheme)
        page.errors = []

        def record_console_error(message):
            if message.type in ("error", "warning"):
                page.errors.append(message.text)

        def block_request(route):
            page.errors.append(route.request.url)
            route.abort()

        page.on("console", record_console_error)
        page.on("pageerror", lambda error: page.errors.append(str(error)))
        page.route(lambda url: not url.startswith(base_url), block_request)
        page.goto(base_url + name)
        page.evaluate(
            "window.MathJax?.startup?.promise.then(() => document.fonts.ready).then(() => 0)"
        )
        return page

    with launch_browser() as browser:
        yield open_url
    server.shutdown()
    server.server_close()
