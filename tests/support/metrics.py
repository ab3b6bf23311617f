import json

from prometheus_client.parser import text_string_to_metric_families

from accelyard.model.protocol import DriverResult, Inventory, Report
from accelyard.model.readings import Readings
from tests.support.hardware import address, card
from tests.support.health import logged, observe
from tests.support.paths import REPOSITORY
from tests.support.waiting import closed_port


def scrape(cloud):
    return {(sample.name, *sample.labels.values()): sample.value for sample in samples(cloud)}


def samples(cloud):
    families = text_string_to_metric_families(cloud.admin.call("GET", "/metrics").text)
    return [sample for family in families for sample in family.samples]


def grafana_queries():
    """Return the PromQL of each panel, with values for Grafana's variables."""
    dashboard = json.loads((REPOSITORY / "deploy/grafana-dashboard.json").read_text())
    return [
        target["expr"].replace("$host", ".*").replace("$__rate_interval", "5m")
        for panel in dashboard["panels"]
        for target in panel.get("targets", ())
    ]


def cloud_with_every_metric(make_cloud):
    """Start a server on which no metric is absent."""
    key = "whsec_" + "A" * 32
    hook = f"webhook_url = http://127.0.0.1:{closed_port()}/\nwebhook_secret = {key}"
    cloud = make_cloud(f"[notify]\n{hook}")
    host = cloud.add_host()
    observe(host, cards := [card("a", 1), card("a", 2)])
    cloud.settle()
    cloud.boot(host)
    observe(host, cards, logged("xid.48"))
    readings = Readings(
        utilization_percent=50, memory_used_mib=1, memory_total_mib=2, temperature_c=60, power_w=70
    )
    inventory = Inventory((DriverResult("test_driver", tuple(cards)),))
    host.link.send(Report(inventory.digest(), inventory, {address(2): readings}))
    cloud.settle()
    cloud.admin.get("/api/v1/doctor")
    return cloud
