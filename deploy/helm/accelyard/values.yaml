# docs/how-to/deploy.md says how to build the image and make the Secrets. The names of the objects
# are fixed, so a cluster takes one release.
image:
  repository: accelyard
  # If it is empty, the chart's appVersion is used.
  tag: ""
  pullSecrets: []

# The account accelyard-reader, which can only list and watch, is always made.
reader:
  # Make a token for a server outside the cluster. It lasts until its Secret is deleted.
  token: false

server:
  enabled: true
  replicas: 2
  # It has the keys accelyard.conf and database-url, and any other files of the configuration.
  secret: accelyard
  # Set it to HTTP if the configuration makes the pods speak plain HTTP.
  scheme: HTTPS
  serviceType: ClusterIP
  resources:
    requests: {cpu: 250m, memory: 256Mi}
    limits: {memory: 2Gi}
  nodeSelector: {}
  tolerations: []

# The DeviceClass accelyard.io, and the account accelyard-agent, which is the only one that can write.
lending:
  enabled: false
  # Make a token for agents that run under systemd. It lasts until its Secret is deleted.
  token: false

# The agent as a privileged pod on each chosen node. A host must not also run it under systemd.
agent:
  enabled: false
  # This cluster's name in the server's `[kubernetes] clusters`. Lending needs it.
  cluster: ""
  # The server's URL. If it is empty, that of this release's Service is used.
  server: ""
  # It has the keys agent.conf and join-token, and any other files of the configuration.
  secret: accelyard-agent-config
  # The host's programs that the agent may run, such as nvidia-smi and nvidia-ctk. The image has none.
  hostTools: []
  kubeletDir: /var/lib/kubelet
  cdiDir: /var/run/cdi
  # It has no limit: an agent that is killed for its memory may be in the middle of cleaning a card.
  resources:
    requests: {cpu: 50m, memory: 128Mi}
  nodeSelector:
    accelyard.io/agent: "true"
  tolerations:
    - operator: Exists
