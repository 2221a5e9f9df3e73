"""A page as its reader gets it."""

from datetime import date
from html.parser import HTMLParser

from installcast.reports import render_page

MARKUP = "<img src=x onerror=alert(1)>$a_{$"
DAYS = [date(2024, 3, day) for day in (4, 5, 7, 8)]
BROKEN_DAY = DAYS[1]


class Read(HTMLParser):
    def __init__(self, html):
        super().__init__()
        self.elements, self._pieces = [], []
        self.feed(html)
        self.text = " ".join(" ".join(self._pieces).split())

    def handle_starttag(self, tag, attrs):
        self.elements.append((tag, dict(attrs)))

    def handle_data(self, data):
        if self.lasttag != "style":
            self._pieces.append(data)

    def all(self, tag):
        return [attributes for name, attributes in self.elements if name == tag]


def read(project, route, **options):
    page = render_page(project, route, **options)
    assert page.status == 200, page.error
    return Read(page.html)
