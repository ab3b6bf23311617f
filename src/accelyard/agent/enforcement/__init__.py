"""Let only a claim's owner open its cards, by the kernel's device cgroup."""
