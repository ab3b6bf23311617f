"""Members who claim, and what they ask of the queue."""

from accelyard.auth import local
from accelyard.model.quotas.limits import Quota
from accelyard.store import quotas
from tests.support.cloud import CLAIMS, User


def set_quota(cloud, project=None, **limits):
    cloud.service.db.write(quotas.save, Quota(project_id=project, **limits))


def member(cloud, name, project="alpha"):
    token = cloud.service.db.write(local.create, None, name, project_id=project, roles=["member"])
    return User(cloud, token)


def ask(user, status=201, **body):
    answer = user.call("POST", CLAIMS, body)
    assert answer.status_code == status, answer.text
    return answer.json() if status == 201 else answer.json()["error"]["message"]


def join(user, **body):
    return ask(user, queue=True, **body)
