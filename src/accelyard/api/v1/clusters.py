"""/api/v1/clusters and /api/v1/pools"""

from starlette.responses import Response

from accelyard.api.request import ApiRequest, json_response
from accelyard.api.v1 import answers, schemas
from accelyard.api.v1.lists import paginate, window
from accelyard.conductor.fleet import cluster_devices
from accelyard.conductor.fleet.cluster_devices import ClusterSummary
from accelyard.model.caller import Caller
from accelyard.model.times import utc


def index(request: ApiRequest) -> Response:
    """List the Kubernetes clusters."""
    after, limit = window(request)
    summaries = request.db.read(cluster_devices.cluster_page, request.caller, after, limit + 1)
    rows = [(summary.cluster.id, _cluster(summary, request.caller)) for summary in summaries]
    listed, next_url = paginate(request, rows, limit)
    return json_response(schemas.ClusterPage(clusters=listed, next=next_url))


def pools(request: ApiRequest) -> Response:
    """List the device plugins' resources."""
    after, limit = window(request)
    views = request.db.read(cluster_devices.pool_page, request.caller, after, limit + 1)
    listed, next_url = paginate(request, list(views.items()), limit)
    return json_response(schemas.PoolPage(pools=list(map(answers.pool, listed)), next=next_url))


def _cluster(summary: ClusterSummary, caller: Caller) -> schemas.Cluster:
    cluster = summary.cluster
    return schemas.Cluster(
        name=cluster.name,
        state="stale" if cluster.why_stale else "ok",
        reason=cluster.why_stale,
        last_heard=utc(cluster.heard_at),
        hosts=summary.nodes,
        devices=summary.devices,
        problems=[
            schemas.ClusterProblem(host=node, pod=problem.pod, message=problem.message)
            for node, problem in summary.problems
        ],
        last_measured=utc(cluster.telemetry_at),
        telemetry_problems=cluster.telemetry_problems,
        # It names the pods of every namespace.
        on_demand=cluster.on_demand if caller.is_admin else None,
    )
