"""A console behind Flask's test client, used as a browser would use it."""

import html
import re

from fedglm.console.app import create_app
from fedglm.console.guard import Guard

PORT = 8700  # nothing listens: the test client calls the application directly
ORIGIN = f"http://127.0.0.1:{PORT}"


class Desk:
    def __init__(self, directory):
        self.guard = Guard(PORT)
        self.app = create_app(directory, self.guard)
        self.client = self.app.test_client()
        self.token = self.app.jinja_env.globals["token"]
        self.welcome = self.client.get(self.guard.link)

    def address(self, path):
        return ORIGIN + (path if path.startswith("/") else self.guard.root + path)

    def get(self, path="", **options):
        return self.client.get(self.address(path), **options)

    def post(self, path, headers=None, **fields):
        headers = {"Origin": ORIGIN} if headers is None else headers
        data = {"token": self.token} | fields
        return self.client.post(self.address(path), data=data, headers=headers)

    def read(self, path=""):
        page = self.get(path)
        assert page.status_code == 200, words(page)
        return words(page)

    def crawl(self):
        """Every page that links lead to, by its address."""
        pages, waiting = {}, [self.guard.root]
        while waiting:
            if (path := waiting.pop()) not in pages:
                pages[path] = page = self.get(path, buffered=True)
                assert page.status_code == 200, (path, words(page))
                if page.mimetype == "text/html":
                    waiting += map(html.unescape, re.findall(r'href="(/[^"]*)"', page.text))
        return pages


def words(page):
    return " ".join(html.unescape(re.sub(r"<[^>]*>", " ", page.text)).split())


def hidden(page, name):
    return html.unescape(re.search(rf'name="{name}" value="([^"]*)"', page.text)[1])
