"""People who own claims."""

from accelyard.auth import local
from tests.support.cloud import User


def person(cloud, name):
    token = cloud.service.db.write(local.create, None, name, project_id="lab", roles=["admin"])
    return User(cloud, token)
