"""Reads a built site without a browser."""

import posixpath
from html.parser import HTMLParser
from urllib.parse import unquote, urlsplit

from markdown_it import MarkdownIt

MARKDOWN = MarkdownIt("commonmark").enable(["table", "strikethrough"])


class Parsed(HTMLParser):
    def __init__(self, html):
        super().__init__()
        self.tags, self.ids, self.links, self.pieces = [], [], [], []
        self.feed(html)

    def handle_starttag(self, tag, attrs):
        attributes = dict(attrs)
        self.tags.append(tag)
        self.ids += filter(None, [attributes.get("id")])
        self.links += filter(None, map(attributes.get, ("href", "src")))

    def handle_endtag(self, tag):
        if tag not in ("a", "code", "strong", "data"):
            self.pieces.append(" ")

    def handle_data(self, data):
        self.pieces.append(data)

    @property
    def text(self):
        return " ".join("".join(self.pieces).split())


def parsed(path):
    text = path.read_text()
    return Parsed(text if path.suffix == ".html" else MARKDOWN.render(text))


def url_of(trial):
    return f"trials/{trial.result.task}/{trial.id}/"


def said(lab, url):
    """What both a page and its twin say, to be asked with `in`."""
    return Both([parsed(lab.site / url / name).text for name in ("index.html", "index.md")])


class Both(list):
    def __contains__(self, words):
        found = [words in text for text in self]
        assert found[0] == found[1], f"the page and its twin differ on: {words}"
        return found[0]


def files_of(folder):
    paths = filter(lambda path: path.is_file(), folder.rglob("*"))
    return {path.relative_to(folder).as_posix(): path.read_bytes() for path in paths}


def dead_links(site):
    """Every link and anchor of every page and twin, as if the site were served under /lab/."""
    paths = [*site.rglob("*.html"), *site.rglob("*.md"), site / "llms.txt"]
    pages = {f"/lab/{path.relative_to(site)}": parsed(path) for path in paths}
    dead = []
    for address, page in pages.items():
        dead += [(address, f"repeats #{i}") for i in set(page.ids) if page.ids.count(i) > 1]
        for link in page.links:
            url = urlsplit(link)
            if url.scheme:
                continue
            goal = posixpath.join(posixpath.dirname(address), unquote(url.path))
            goal = posixpath.normpath(goal) if url.path else address
            goal += "/index.html" * (site / goal[len("/lab/") :]).is_dir()
            exists = goal.startswith("/lab/") and (site / goal[len("/lab/") :]).is_file()
            anchored = url.fragment and goal.endswith(".html")
            if not exists or (anchored and unquote(url.fragment) not in pages[goal].ids):
                dead.append((address, link))
    return dead
