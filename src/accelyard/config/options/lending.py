"""The agent's options for lending cards to a Kubernetes cluster."""

from oslo_config import cfg

from accelyard.config.options.section import Section

SECTIONS = [
    Section(
        name="lending",
        help="Makes the agent a DRA driver, on a host that is also a node of a Kubernetes cluster.",
        pages={"The DRA driver": "reference/dra-driver.md"},
        options=[
            cfg.StrOpt(
                "cluster",
                sample_default="research",
                help="The cluster that this host is a node of, by its name in the server's "
                "`[kubernetes] clusters`. If it is not set, the host lends no cards.",
            ),
            cfg.StrOpt(
                "node_name",
                sample_default="gpu-07",
                help="The host's name in the cluster. If it is not set, it is the machine's host "
                "name in lower case, as for the kubelet.",
            ),
            cfg.StrOpt(
                "kubeconfig",
                sample_default="research.kubeconfig",
                help="The kubeconfig file that says how to reach the cluster. If it is not set, "
                "the agent uses the service account of the pod that it runs in.",
            ),
            cfg.StrOpt(
                "context",
                sample_default="research",
                help="The context to use in the kubeconfig file. If it is not set, the file's "
                "`current-context` is used.",
            ),
            cfg.StrOpt(
                "kubelet_dir",
                sample_default="/var/lib/kubelet",
                help="The kubelet's root folder, under which the driver makes its sockets. If it "
                "is not set, it is `/var/lib/kubelet`.",
            ),
            cfg.StrOpt(
                "cdi_dir",
                sample_default="/var/run/cdi",
                help="A folder in which the container runtime looks for CDI files. If it is not "
                "set, it is `/var/run/cdi`.",
            ),
            cfg.ListOpt(
                "host_drivers",
                sample_default="8086:0bd5=xe, 10ee:5005=vfio-pci",
                help="The kernel driver that a lent card is to have, for each vendor and product "
                "id. A GPU of NVIDIA's or AMD's that is not listed gets `nvidia` or `amdgpu` if it "
                "has no host driver, and for any other card the kernel chooses.",
            ),
            cfg.IntOpt(
                "recall_delay",
                default=15,
                min=0,
                max=3600,
                help="For how many seconds a recalled card stays open to claims after it has left "
                "the ResourceSlice, since the scheduler may not have seen that yet. A pod that is "
                "given the card any later is evicted before it starts.",
            ),
        ],
    ),
]
