"""What agents call. A report names no host: its credential does."""

from starlette.responses import Response

from accelyard.api.call import Call, json_response
from accelyard.conductor import enrolment
from accelyard.model.protocol import Enrolment, Report


def enrol(call: Call) -> Response:
    body = call.json(Enrolment)
    call.db.write(enrolment.enrol, call.caller, body.host, body.credential_hash)
    return Response(status_code=204)


def report(call: Call) -> Response:
    return json_response(call.conductor.receive(call.agent, call.json(Report)))
