"""One request, as a page sees it."""

import hmac
from collections.abc import Callable, Collection
from urllib.parse import quote, urlencode

from starlette.datastructures import FormData
from starlette.requests import Request
from starlette.responses import HTMLResponse, RedirectResponse, Response

from accelyard.auth.identity import Credentials
from accelyard.auth.sessions import Session
from accelyard.dashboard import rendering
from accelyard.dashboard.context import DashboardContext
from accelyard.model import errors
from accelyard.model.caller import Caller
from accelyard.model.credentials import hash_secret
from accelyard.model.device_view import DeviceView, Place
from accelyard.model.errors import AccelyardError, Forbidden, Invalid, Unauthenticated, quoted
from accelyard.model.inventory.conditions import reason_for
from accelyard.web.errors import status_of
from accelyard.web.request import WebRequest

PREFIX = "/ui/"
COOKIE = "accelyard"
MAX_VALUE = 8192
# The field in which a whole file is pasted. Its reader has limits of its own.
PASTED_FILE = "yaml"
STALE_FORM = "That form is out of date, or came from another site. Open it again."

_NOT_FILTERS = ("sort", "page", "colour", "done")


class PageRequest(WebRequest):
    # Set by `admit`.
    caller: Caller

    def __init__(self, context: DashboardContext, request: Request) -> None:
        super().__init__(request)
        self.context = context
        self.conductor = context.conductor
        self.db = context.conductor.db
        self.is_post = request.method == "POST"
        self.address: str = request.scope["path"].removeprefix(PREFIX)
        # Links are relative, so that they hold behind a proxy that adds to the path.
        self.root = "../" * (request.scope["raw_path"].count(b"/") - 2) or "./"
        self.cookie = request.cookies.get(COOKIE, "")
        self.session: Session | None = None
        self.form = FormData()

    def admit(self, rule: str | None) -> None:
        if not (session := self.context.sessions.find(self.cookie) if self.cookie else None):
            raise Unauthenticated("Sign in first.")
        self.caller, self.session = self.identify(session.token), session
        if rule and not self.may(rule):
            raise Forbidden(f"Your roles do not allow this. It needs the policy rule {rule}.")

    def identify(self, token: str) -> Caller:
        return self.context.gate.identify(Credentials(token, "", self.http.method, PREFIX))

    def may(self, rule: str) -> bool:
        """Tell whether the user passes a policy rule.

        On an error's page, a policy that cannot be read gives False, since that page has a menu
        too.
        """
        try:
            return bool(self.session) and self.context.gate.allows(self.caller, rule)
        except errors.Unavailable:
            if self.error:
                return False
            raise

    @property
    def token(self) -> str:
        return self.session.token if self.session else ""

    @property
    def form_key(self) -> str:
        """The key that this session's forms carry.

        Another site can make a browser send the cookie, but cannot read it to work out this key.
        """
        return hash_secret(f"form:{self.cookie}")

    def check(self) -> None:
        """Refuse a path, query or form with a value that is too long or has a NUL."""
        typed = (value for name, value in self.form.items() if name != PASTED_FILE)
        values = (*self.path.values(), *self.http.query_params.values(), *typed)
        if any(
            "\0" in value or len(value) > MAX_VALUE for value in values if isinstance(value, str)
        ):
            raise Invalid(f"A value has a NUL character, or more than {MAX_VALUE} characters.")

    @property
    def has_form_key(self) -> bool:
        """Whether the form that was sent comes from a page of this session."""
        return (
            bool(self.cookie)
            and self.http.headers.get("sec-fetch-site", "none") in ("same-origin", "none")
            and hmac.compare_digest(self.entered("key").encode(), self.form_key.encode())
        )

    @property
    def is_same_origin(self) -> bool:
        """Whether the browser says, in headers that no page can set, that our page sent it."""
        headers = self.http.headers
        if origin_kind := headers.get("sec-fetch-site"):  # Sent only over TLS, and to loopback.
            return origin_kind == "same-origin"
        return headers.get("origin", "").partition("://")[2] == headers.get("host", "-")

    @property
    def is_filtered(self) -> bool:
        query = self.http.query_params
        return any(value for name, value in query.items() if name not in _NOT_FILTERS)

    def param(self, name: str) -> str:
        return self.http.query_params.get(name, "").strip()

    def choice(self, name: str, among: Collection[str], default: str = "") -> str:
        if (value := self.param(name).lower()) and value not in among:
            raise Invalid(f"{name} must be one of {', '.join(among)}, not {quoted(value)}.")
        return value or default

    def number(self, name: str, default: int) -> int:
        text = self.param(name) or str(default)
        if text.isascii() and text.isdigit() and len(text) < 16:
            return int(text)
        raise Invalid(f"{name} must be a whole number, not {quoted(text)}.")

    def entered(self, name: str) -> str:
        value = self.form.get(name)
        return value.strip() if isinstance(value, str) else ""

    def url(self, *parts: str, **query: object) -> str:
        path = "/".join(quote(part, safe=":") for part in parts)
        given = urlencode({name: value for name, value in query.items() if value})
        return f"{self.root}{path}{'?' if given else ''}{given}"

    def here(self, **changes: object) -> str:
        """Return this page's URL with other arguments. Paging starts again unless they set it."""
        query = {**self.http.query_params, "page": None, "before": None, "done": None, **changes}
        return self.url(*self.address.split("/"), **query)

    def host_url(self, place: Place) -> str:
        return self.url("hosts", place.name, **place.query)

    def card_url(self, card: DeviceView) -> str:
        return self.host_url(card.place) if card.pooled else f"{self.root}devices/{card.uuid}"

    def reason(self, card: DeviceView) -> str | None:
        """Return the reason for a card's state, as this user may see it.

        The fleet cache has it in full, which may name another project's VM, image or process.
        """
        return reason_for(self.caller, card.state, card.reason)

    def show(self, template: str, /, **context: object) -> Response:
        status = _status_of(self.error) if self.error else 200
        return HTMLResponse(rendering.render(template, request=self, **context), status)

    def refuse(self, error: AccelyardError) -> Response:
        self.error = error
        return self.show("error", status=_status_of(error))

    def act(self, action: Callable[[], str], template: str, /, **context: object) -> Response:
        """Show a form.

        If it was sent, run `action` and go to the URL it returns, or show why not.
        """
        return self.attempt(action) or self.show(template, **context)

    def attempt(self, action: Callable[[], str]) -> Response | None:
        """If a form was sent, run `action` and go to the URL it returns.

        Keep a refusal in `error`.
        """
        if self.is_post and not self.error:
            try:
                return RedirectResponse(action(), 303)
            except AccelyardError as error:
                self.error = error
        return None


def _status_of(error: AccelyardError) -> int:
    # A 401 would need a challenge, and the dashboard has a form instead.
    return 403 if isinstance(error, Unauthenticated) else status_of(error)
