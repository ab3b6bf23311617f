"""A device on the network: a port on loopback that takes connections while it is on."""

import socket

from tests.support.waiting import free_port

CRYPTO = "CUSTOM_CRYPTO"
PROVIDER = "_shared_vault"


class Appliance:
    def __init__(self):
        self._socket = socket.create_server(("127.0.0.1", free_port()), backlog=4096)
        self._address = self._socket.getsockname()
        self.endpoint = f"tcp://127.0.0.1:{self._address[1]}"

    def close(self):
        self._socket.close()

    def switch_on(self):
        self._socket = socket.create_server(self._address, backlog=4096)

    def options(self, slots=3, name="vault", more=""):
        """The sections that describe it to `shared_driver`."""
        return (
            f"[shared]\ndevices = {name}\n[shared_{name}]\nendpoint = {self.endpoint}\n"
            f"slots = {slots}\nresource_class = {CRYPTO}\nmodel = Vault 9\n{more}\n"
        )
