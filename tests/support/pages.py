"""Enough of a browser to read the dashboard's pages and send their forms."""

import html
import re
from urllib.parse import urljoin

import requests

from accelyard.model.protocol import Report
from accelyard.model.readings import Readings
from tests.support.hardware import address


def measure(cloud, host, **by_bus):
    """Report how busy the host's cards are: b1=50 is for the card on bus 1."""
    readings = {address(int(bus[1:])): Readings(utilization_percent=n) for bus, n in by_bus.items()}
    inventory = host.discovery.discover()[0]
    host.link.send(Report(inventory.digest(), inventory, readings))
    cloud.settle()


def text_of(markup):
    return " ".join(html.unescape(re.sub(r"<[^>]*>", " ", markup)).split())


class Page:
    def __init__(self, response):
        self.status, self.url, self.html = response.status_code, response.url, response.text
        self.headers = response.headers
        main = self.html.partition("<main")[2].partition(">")[2]
        self.text = text_of(re.sub(r'<nav [^>]*"Manage">.*?</nav>', "", main))
        self.links = {
            urljoin(self.url, html.unescape(href))
            for href in re.findall(r'href="([^"#]+)"', self.html)
        }

    def rows(self, table):
        body = self.html.partition(f'aria-label="{table}"')[2].partition("</table>")[0]
        rows = body.partition("<tbody>")[2].split("</tr>")[:-1]
        return [[text_of(cell) for cell in row.split("</td>")[:-1]] for row in rows]

    def hidden(self):
        fields = re.findall(r'type="hidden" name="(\w+)" value="([^"]*)"', self.html)
        return {name: html.unescape(value) for name, value in fields}


class Visitor:
    def __init__(self, url, **credentials):
        self.root, self.http = f"{url}/ui/", requests.Session()
        if credentials:
            page = self.send("sign-in", **credentials)
            assert page.url == self.root, page.text

    def open(self, path="", **query):
        return Page(self.http.get(urljoin(self.root, path), params=query, timeout=60))

    def read(self, path="", **query):
        page = self.open(path, **query)
        assert page.status == 200 and "sign-in" not in page.url, (page.url, page.text)
        return page

    def send(self, path, to=None, files=None, headers=None, **fields):
        """Open a page, and send its form."""
        data = self.open(path).hidden() | fields
        target = urljoin(self.root, to or path)
        return Page(self.http.post(target, data, files=files, headers=headers, timeout=60))
