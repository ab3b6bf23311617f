"""Have Cyborg agents do the device work of their hosts, one call at a time for each device."""

import logging
import threading
import time
from typing import assert_never

from accelyard.conductor.cyborg import agent_work
from accelyard.conductor.periodic import JobName
from accelyard.conductor.service import Conductor
from accelyard.cyborg_rpc.agents import Agents, NoAnswer, Raised
from accelyard.model.cyborg.agents import CyborgOrder
from accelyard.model.errors import AccelyardError
from accelyard.model.work import Result, WorkKind, WorkState

LOG = logging.getLogger(__name__)
MAX_DEVICES_AT_ONCE = 64
RETRY_S = 3
# How long after a call's own timeout its work counts as lost.
SLACK_S = 30
_NO_ANSWER = "the Cyborg agent of {} does not answer ({})"


class Worker:
    def __init__(self, conductor: Conductor, agents: Agents, program_timeout: int) -> None:
        self._conductor = conductor
        self._db = conductor.db
        self._agents = agents
        self._program_timeout = program_timeout
        self._busy: set[int] = set()

    def step(self, _force: bool) -> None:
        """Start a thread for each device that has work, and no thread yet."""
        for order in self._db.read(agent_work.orders):
            if order.device_id not in self._busy and len(self._busy) < MAX_DEVICES_AT_ONCE:
                self._busy.add(order.device_id)
                threading.Thread(target=self._run, args=(order,), daemon=True).start()

    def _run(self, order: CyborgOrder) -> None:
        try:
            try:
                match order.kind:
                    case WorkKind.PROGRAM:
                        self._program(order)
                    case WorkKind.CLEAN:
                        self._clean(order)
                    case WorkKind.RESET | WorkKind.DIAGNOSE | WorkKind.RESHAPE:
                        failure = f"a Cyborg agent cannot do {order.kind.activity}"
                        self._conductor.finish_cyborg_work(order, Result(failure=failure))
                    case _:
                        assert_never(order.kind)
            except NoAnswer as error:
                self._conductor.postpone_cyborg_work(order, _NO_ANSWER.format(order.host, error))
                time.sleep(RETRY_S)
        except Exception as error:
            unexpected = not isinstance(error, AccelyardError)
            LOG.warning(
                "The work %s will be tried again. %s", order.uuid, error, exc_info=unexpected
            )
            time.sleep(RETRY_S)
        finally:
            self._busy.discard(order.device_id)
            self._conductor.periodic_jobs.wake(JobName.CYBORG_WORK)

    def _program(self, order: CyborgOrder) -> None:
        """Have the agent program a device, and record the result.

        The write is never sent twice, because a Cyborg agent cannot say what became of the first.
        """
        finish = self._conductor.finish_cyborg_work
        if order.state == WorkState.UNKNOWN:
            failure = "the server stopped while it waited for the Cyborg agent"
            return finish(order, Result(failure=failure, region="unknown"))
        if order.source is None or order.source.kind != "glance":
            return finish(order, Result(failure="a Cyborg agent takes images only from Glance"))
        # An unanswered write leaves the region unknown, so first make sure that the agent is up.
        self._agents.ping(order)
        glance = self._conductor.images.glance_access(order.source)
        if not self._conductor.begin_cyborg_work(order, self._program_timeout + SLACK_S):
            return None
        image = order.source.location
        try:
            if self._agents.program(order, image, glance, self._program_timeout):
                result = Result(region="known", image_uuid=image)
            else:
                result = Result(failure="the Cyborg agent's driver failed: see that agent's log")
        except Raised as error:
            result = Result(failure=f"the Cyborg agent raised {error}")
        except NoAnswer as error:
            result = Result(failure=_NO_ANSWER.format(order.host, error), region="unknown")
        return finish(order, result, touched=True)

    def _clean(self, order: CyborgOrder) -> None:
        """Give a held handle a new mediated device, or remove that of a free handle."""
        seconds = 3 * self._agents.timeout + SLACK_S
        if not (turn := self._conductor.begin_cyborg_work(order, seconds)):
            return
        failure = None
        try:
            if not turn.held:
                self._agents.remove_mediated(order)
            elif not self._agents.create_mediated(order):  # It may be the previous holder's.
                if not self._db.read(agent_work.is_still_running, order):
                    return
                self._agents.remove_mediated(order)
                if not self._agents.create_mediated(order):
                    failure = "the Cyborg agent did not remove the old mediated device"
        except Raised as error:
            verb = "create" if turn.held else "remove"
            failure = f"the Cyborg agent could not {verb} the mediated device: {error}"
        self._conductor.finish_cyborg_work(order, Result(failure=failure), held=turn.held)
