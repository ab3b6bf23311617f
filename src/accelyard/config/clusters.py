"""The Kubernetes clusters to follow, and the Prometheus of each."""

import re
from dataclasses import dataclass, field
from pathlib import Path
from urllib.parse import urlsplit

from accelyard.config.files import Config
from accelyard.model.errors import BadConfiguration, Invalid, quoted
from accelyard.model.inventory.selector import Selector
from accelyard.model.loans.on_demand import Policy

MAX_CLUSTERS = 64
LABEL_NAME = re.compile(r"[A-Za-z_]\w*", re.ASCII)

CLUSTER_NAME = re.compile(r"[a-z0-9][a-z0-9_.-]{0,62}")
_TENANT = re.compile(r"[\w!.*'()-]{1,150}(\|[\w!.*'()-]{1,150})*", re.ASCII)
_RESOURCE = re.compile(r"[a-z0-9.-]{1,190}/[\w.-]{1,63}", re.ASCII)


@dataclass(frozen=True, kw_only=True)
class PrometheusSettings:
    url: str
    username: str | None
    password: str = field(repr=False)
    token_file: Path | None
    ca_file: Path | None
    cert_file: Path | None
    key_file: Path | None
    # These are added to every query, for a Prometheus that holds several clusters.
    labels: tuple[tuple[str, str], ...]
    timeout: int
    # This is sent as X-Scope-OrgID, by which Mimir and Cortex tell tenants apart.
    tenant: str | None


@dataclass(frozen=True, kw_only=True)
class ClusterSettings:
    name: str
    # None means the service account of the pod that the server runs in.
    kubeconfig: Path | None
    context: str | None
    node_selector: Selector
    pool_resources: frozenset[str]
    # Resources and DRA drivers that are not accelerators.
    ignored_resources: frozenset[str]
    timeout: int
    prometheus: PrometheusSettings | None
    metrics_file: Path | None
    telemetry_interval: int
    # None unless it is lent cards on demand.
    on_demand: Policy | None


def read_clusters(config: Config) -> list[ClusterSettings]:
    """Read the settings of each cluster. Its name is put in lower case, as section names are."""
    names = dict.fromkeys(name.lower() for name in config.words("kubernetes", "clusters") or ())
    if len(names) > MAX_CLUSTERS:
        raise BadConfiguration(f"[kubernetes] clusters may name at most {MAX_CLUSTERS}.")
    for name in names:
        if not CLUSTER_NAME.fullmatch(name):
            raise BadConfiguration(
                f"[kubernetes] clusters: {quoted(name)} is not a name. Use up to 63 letters, "
                "digits, '.', '-' and '_', with commas between names."
            )
    clusters = [_cluster(config, name) for name in names]
    in_pod = [cluster.name for cluster in clusters if cluster.kubeconfig is None]
    if len(in_pod) > 1:
        raise BadConfiguration(
            f"[kubernetes_{in_pod[0]}] and [kubernetes_{in_pod[1]}] both have no kubeconfig, "
            "and only one can be the cluster that this server runs in."
        )
    return clusters


def _cluster(config: Config, name: str) -> ClusterSettings:
    section = f"kubernetes_{name}"
    try:
        selector = Selector.parse(config.text(section, "node_selector") or "")
    except Invalid as error:
        raise BadConfiguration(f"[{section}] node_selector: {error}") from None
    resources = config.words(section, "pool_resources") or ()
    for resource in resources:
        if not _RESOURCE.fullmatch(resource):
            raise BadConfiguration(
                f"[{section}] pool_resources: {quoted(resource)} is not a resource's name "
                "such as example.com/gpu."
            )
    kubeconfig = config.file(section, "kubeconfig")
    context = config.text(section, "context")
    if context and not kubeconfig:
        raise BadConfiguration(f"[{section}] context needs a kubeconfig.")
    return ClusterSettings(
        name=name,
        kubeconfig=kubeconfig,
        context=context,
        node_selector=selector,
        pool_resources=frozenset(resources),
        ignored_resources=frozenset(config.words(section, "ignored_resources") or ()),
        timeout=config.number(section, "timeout"),
        prometheus=_prometheus(config, section),
        metrics_file=config.file(section, "metrics_file"),
        telemetry_interval=config.number(section, "telemetry_interval"),
        on_demand=_on_demand(config, section),
    )


def _on_demand(config: Config, section: str) -> Policy | None:
    policy = Policy(
        home_reserve=config.number(section, "home_reserve"),
        cluster_reserve=config.number(section, "cluster_reserve"),
        idle_s=config.number(section, "return_after"),
        least_stay_s=config.number(section, "least_stay"),
    )
    return policy if config.flag(section, "lend_on_demand") else None


def _prometheus(config: Config, section: str) -> PrometheusSettings | None:
    if not (url := config.text(section, "prometheus_url")):
        return None
    _check_url(url, f"[{section}] prometheus_url")
    username = config.text(section, "prometheus_username")
    password = config.text(section, "prometheus_password") or ""
    token_file = config.file(section, "prometheus_token_file")
    ca_file = config.file(section, "prometheus_ca_file")
    cert_file = config.file(section, "prometheus_cert_file")
    key_file = config.file(section, "prometheus_key_file")
    tenant = config.text(section, "prometheus_tenant")
    if tenant and not _TENANT.fullmatch(tenant):
        raise BadConfiguration(
            f"[{section}] prometheus_tenant may have letters, digits and !-_.*'(), "
            "with | between tenants."
        )
    if password and not username:
        raise BadConfiguration(f"[{section}] prometheus_password needs prometheus_username.")
    if key_file and not cert_file:
        raise BadConfiguration(f"[{section}] prometheus_key_file needs prometheus_cert_file.")
    if username and token_file:
        raise BadConfiguration(
            f"[{section}] takes prometheus_username or prometheus_token_file, not both."
        )
    labels = config.words(section, "prometheus_labels") or ()
    return PrometheusSettings(
        url=url.rstrip("/"),
        username=username,
        password=password,
        token_file=token_file,
        ca_file=ca_file,
        cert_file=cert_file,
        key_file=key_file,
        labels=tuple(_label(text, section) for text in labels),
        timeout=config.number(section, "prometheus_timeout"),
        tenant=tenant,
    )


def _check_url(url: str, where: str) -> None:
    """Refuse a URL that is not a plain HTTP one. The error omits it: it may hold a password."""
    try:
        parts = urlsplit(url)
        is_valid = parts.scheme in ("http", "https") and parts.hostname and parts.port != 0
    except ValueError:
        is_valid = False
    if "@" in url:
        raise BadConfiguration(f"{where}: use prometheus_username and prometheus_password.")
    if not is_valid or not url.isprintable() or set(url) & set("?# "):
        raise BadConfiguration(f"{where} must be a URL such as http://prometheus.example:9090.")


def _label(text: str, section: str) -> tuple[str, str]:
    name, _, value = (part.strip() for part in text.partition("="))
    if not (LABEL_NAME.fullmatch(name) and value) or value[0] in "~=":
        raise BadConfiguration(f"[{section}] prometheus_labels: {quoted(text)} is not name=value.")
    return name, value.strip("\"'")
