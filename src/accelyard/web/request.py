"""What a request to the API and a request for a page have in common."""

from random import getrandbits

from starlette.requests import Request

from accelyard.model.errors import AccelyardError
from accelyard.web.rates import Visit


class WebRequest:
    """One HTTP request, from its arrival until its line in the log."""

    # Set as soon as the route has been looked up.
    visit: Visit

    def __init__(self, request: Request) -> None:
        self.http = request
        self.method: str = request.method
        # It is no secret, so it is not worth the cost of `uuid4`, whose form it has.
        digits = f"{getrandbits(120):030x}"
        self.id = f"req-{digits[:8]}-{digits[8:12]}-4{digits[12:15]}-a{digits[15:18]}-{digits[18:]}"
        # The values of the variables in the route's path.
        self.path: dict[str, str] = {}
        # Added to whatever answer is sent, an error included, unless it has that header already.
        self.response_headers: dict[str, str] = {}
        # Why the request was refused, if it was.
        self.error: AccelyardError | None = None

    @property
    def routing_path(self) -> str:
        """The path to look up in the route table."""
        return str(self.http.scope["path"])

    @property
    def is_routine(self) -> bool:
        """Whether a success is logged only at the debug level."""
        return self.method in ("GET", "HEAD")
