"""The server's options for Kubernetes clusters."""

from oslo_config import cfg

from accelyard.config.options.section import MAX_NUMBER, Section

SECTIONS = [
    Section(
        name="kubernetes",
        pages={"Follow a Kubernetes cluster": "how-to/kubernetes.md"},
        options=[
            cfg.ListOpt(
                "clusters",
                sample_default="east, west",
                help="The names of the Kubernetes clusters whose cards the server shows. Each "
                "cluster's options go in a section of its own, such as `[kubernetes_east]`.",
            ),
        ],
    ),
    Section(
        name="kubernetes_<name>",
        help="One cluster of `[kubernetes] clusters`. A relative path in this section is looked "
        "for beside the configuration files.",
        pages={
            "Device plugins": "reference/kubernetes.md#device-plugins",
            "Lend cards on demand": "how-to/lend-on-demand.md",
            "Changing the table of metrics": "reference/telemetry.md#changing-the-table",
        },
        options=[
            cfg.StrOpt(
                "kubeconfig",
                sample_default="east.kubeconfig",
                help="The kubeconfig file that says how to reach the cluster. If it is not set, "
                "the server uses the service account of the pod that it runs in.",
            ),
            cfg.StrOpt(
                "context",
                sample_default="east",
                help="The context to use in the kubeconfig file. If it is not set, the file's "
                "`current-context` is used.",
            ),
            cfg.StrOpt(
                "node_selector",
                sample_default="gpu=on",
                help="A label selector for the nodes to read. If it is not set, all are read.",
            ),
            cfg.ListOpt(
                "ignored_resources",
                sample_default="example.com/dongle",
                help="The resources, DRA drivers and node labels that the cluster's `problems` "
                "should not report as unrecognised, such as those that are not accelerators.",
            ),
            cfg.ListOpt(
                "pool_resources",
                sample_default="example.com/gpu",
                help="More device plugins' resources to count as accelerators, beside those that "
                "Accelyard knows. On each node, such a resource is shown as one pool.",
            ),
            cfg.IntOpt(
                "timeout",
                default=10,
                min=1,
                max=600,
                help="How many seconds to wait for the Kubernetes API to answer.",
            ),
            cfg.BoolOpt(
                "lend_on_demand",
                default=False,
                help="Lends cards to the cluster when a pod cannot be scheduled for want of them, "
                "and recalls them when they are idle.",
            ),
            cfg.IntOpt(
                "home_reserve",
                default=1,
                min=0,
                max=MAX_NUMBER,
                help="How many cards of the cluster's hosts lending on demand leaves free for VMs "
                "and claims.",
            ),
            cfg.IntOpt(
                "cluster_reserve",
                default=0,
                min=0,
                max=MAX_NUMBER,
                help="How many idle cards lending on demand keeps in the cluster, so that new pods "
                "need not wait for a loan. `home_reserve` comes first.",
            ),
            cfg.IntOpt(
                "return_after",
                default=600,
                min=1,
                max=MAX_NUMBER,
                help="After how many seconds with no pod a card that was lent on demand goes home.",
            ),
            cfg.IntOpt(
                "least_stay",
                default=900,
                min=1,
                max=MAX_NUMBER,
                help="For how many seconds a card that was lent on demand stays at least, even if "
                "the home reserve is short.",
            ),
            cfg.StrOpt(
                "prometheus_url",
                sample_default="http://prometheus.example.org:9090",
                help="The URL of the Prometheus that has the metrics of this cluster's cards. If "
                "it is not set, the cards have no readings, such as utilisation or temperature.",
            ),
            cfg.StrOpt(
                "prometheus_username",
                sample_default="accelyard",
                help="The user name to send to Prometheus, with basic authentication.",
            ),
            cfg.StrOpt(
                "prometheus_password",
                sample_default="PASSWORD",
                secret=True,
                help="The password that goes with `prometheus_username`.",
            ),
            cfg.StrOpt(
                "prometheus_token_file",
                sample_default="prometheus.token",
                help="A file with a bearer token to send to Prometheus, instead of a user name.",
            ),
            cfg.StrOpt(
                "prometheus_ca_file",
                sample_default="prometheus-ca.crt",
                help="A file with the authority that signed Prometheus' certificate. If it is not "
                "set, the public authorities are trusted.",
            ),
            cfg.StrOpt(
                "prometheus_cert_file",
                sample_default="client.crt",
                help="A file with a client certificate to present to Prometheus.",
            ),
            cfg.StrOpt(
                "prometheus_key_file",
                sample_default="client.key",
                help="A file with the private key of `prometheus_cert_file`.",
            ),
            cfg.StrOpt(
                "prometheus_tenant",
                sample_default="team-a",
                help="The tenant to query. It is sent in the header `X-Scope-OrgID`, which Mimir "
                "and Cortex need.",
            ),
            cfg.ListOpt(
                "prometheus_labels",
                sample_default="cluster=east",
                help="Labels to add to every query, each written as `name=value`. Use them where "
                "one Prometheus holds the metrics of several clusters.",
            ),
            cfg.IntOpt(
                "prometheus_timeout",
                default=10,
                min=1,
                max=600,
                help="How many seconds to wait for Prometheus to answer one query.",
            ),
            cfg.IntOpt(
                "telemetry_interval",
                default=30,
                min=1,
                max=3600,
                help="How often the server asks Prometheus for new readings, in seconds.",
            ),
            cfg.StrOpt(
                "metrics_file",
                sample_default="metrics.toml",
                help="A TOML file that changes which Prometheus metrics the readings come from.",
            ),
        ],
    ),
]
