"""Find the image that a caller names, and fetch it for an agent. Never inside a transaction."""

from collections.abc import Iterator
from dataclasses import dataclass

from accelyard.conductor import uploads
from accelyard.model.errors import Conflict, Invalid, NotFound, quoted
from accelyard.model.names import as_uuid
from accelyard.model.profiles import FUNCTION_KEY, Wish
from accelyard.model.stock import GlancePass
from accelyard.model.work import MIB, Source
from accelyard.openstack.glance import Glance
from accelyard.openstack.web import Web
from accelyard.store.database import Database


@dataclass(frozen=True)
class Images:
    db: Database
    glance: Glance | None
    web: Web
    max_size: int

    def grant(self, wish: Wish, token: str) -> Source:
        """What a profile asks for."""
        if wish.key == FUNCTION_KEY:
            return self._checked(self._glance(wish.value).find_function(wish.value, token))
        return self.find(wish.value, token)

    def find(self, name: str, token: str) -> Source:
        """A URL, or the UUID of an upload or of a Glance image that the token's user may read."""
        if "://" in name:
            return self._checked(self.web.find(name.strip()))
        if not (uuid := as_uuid(name.strip())):
            raise Invalid(f"An image is named by its UUID or its URL, not {quoted(name)}.")
        uploaded = self.db.write(uploads.find, uuid)
        return self._checked(uploaded or self._glance(uuid).find(uuid, token))

    def content(self, source: Source) -> Iterator[bytes]:
        if source.kind == "upload":
            return uploads.content(self.db, source.location)
        if source.kind == "url":
            return self.web.content(source.location)
        return self._glance(source.location).content(source.location)

    def glance_pass(self, source: Source) -> GlancePass:
        """For a stock agent, which fetches the image itself. The token is the service user's."""
        return self._glance(source.location).make_pass()

    def check_size(self, label: str, size: int | None) -> None:
        if size == 0:
            raise Conflict(f"The image {label} is empty.")
        if size and size > self.max_size:
            raise Conflict(
                f"The image {label} has {size} bytes, more than the {self.max_size // MIB} MiB "
                "of [images] max_size_mib."
            )

    def _checked(self, source: Source) -> Source:
        self.check_size(source.image.label, source.image.size)
        return source

    def _glance(self, wanted: str) -> Glance:
        if self.glance is None:
            raise NotFound(f"There is no image {quoted(wanted)}, and Glance is not connected.")
        return self.glance
