"""Release the cards of VMs that Nova deleted or offloaded without reaching us.

Nova only logs a failed deletion of a VM's requests, and never repeats it.
"""

import logging
from datetime import timedelta
from http import HTTPStatus

from accelyard.conductor.allocation.arqs import remove_if_unchanged
from accelyard.openstack.nova import Nova
from accelyard.openstack.peer import Refused
from accelyard.store import arqs, holders
from accelyard.store.database import Database, utcnow

LOG = logging.getLogger(__name__)
INTERVAL_S = 30
# How long an outage may have been. The doctor finds what is older.
FIRST_LOOK_BACK = timedelta(days=1)
# Nova's clock may be behind ours, and a bind may arrive after its VM's deletion.
OVERLAP = timedelta(minutes=5)


class DepartedVms:
    def __init__(self, db: Database, nova: Nova) -> None:
        self._db = db
        self._nova = nova
        self._since = utcnow() - FIRST_LOOK_BACK
        self._has_warned = False

    def step(self, _force: bool) -> None:
        """Act only on VMs that Nova lists as gone. The wrong Nova would know none of ours."""
        now = utcnow()
        try:
            for page in self._nova.departed(max(self._since, now - FIRST_LOOK_BACK)):
                for uuid in self._db.read(holders.with_requests_or_holds, page):
                    self._release(uuid)
        except Refused as error:
            if error.status != HTTPStatus.FORBIDDEN:
                raise
            if not self._has_warned:
                LOG.warning(
                    "The user under [nova] is no admin, so a VM that is deleted while no server "
                    "runs will keep its cards. %s",
                    error,
                )
            self._has_warned = True
        else:
            self._since = now - OVERLAP

    def _release(self, uuid: str) -> None:
        # The requests are read before Nova is asked, so that an unshelve's new ones are spared.
        rows = self._db.read(arqs.rows_of_instance, uuid)
        if rows and (instance := self._nova.instance(uuid)).has_left_its_host:
            self._db.write(remove_if_unchanged, rows, f"which Nova shows as {instance.status}")
