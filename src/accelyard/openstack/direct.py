"""Send a plain call straight to the transport of requests, which halves what it costs."""

from typing import Any
from urllib.parse import urlsplit

import requests


class DirectSession(requests.Session):
    """A session that works out a service's proxy and default headers once, not for each call.

    Only a call that is marked `direct` is sent that way. It has no cookies, and its body is text.
    Whatever a login plugin sends goes the usual way.
    """

    def __init__(self, like: requests.Session) -> None:
        super().__init__()
        self.adapters = like.adapters
        # A scheme and host -> the headers and the transport's settings for it.
        self._origins: dict[tuple[str, str], tuple[Any, dict[str, Any]]] = {}

    def request(  # type: ignore[override]
        self, method: str, url: str, *, direct: bool = False, **options: Any
    ) -> requests.Response:
        if not direct:
            return super().request(method, url, **options)
        if (origin := urlsplit(url)[:2]) not in self._origins:
            verify, cert = options.get("verify"), options.get("cert")
            self._origins[origin] = (
                self.prepare_request(requests.Request("GET", url)).headers,
                dict(self.merge_environment_settings(url, {}, False, verify, cert)),
            )
        headers, settings = self._origins[origin]
        call = requests.PreparedRequest()
        call.method, call.url, call.headers = method, url, headers.copy()
        call.headers.update(options["headers"])
        call.prepare_body(options.get("data"), None)
        answer = self.get_adapter(url).send(call, timeout=options.get("timeout"), **settings)
        _ = answer.content  # Reading it frees the connection.
        return answer
