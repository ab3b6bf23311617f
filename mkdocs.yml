site_name: Accelyard
site_dir: build/site
strict: true

theme:
  name: material
  # The site loads nothing from other hosts.
  font: false
  features: [navigation.sections, navigation.footer, search.highlight]
  palette:
    - {media: "(prefers-color-scheme: light)", scheme: default}
    - {media: "(prefers-color-scheme: dark)", scheme: slate}

validation:
  omitted_files: warn
  absolute_links: warn
  unrecognized_links: warn
  anchors: warn

markdown_extensions:
  - pymdownx.highlight
  - pymdownx.superfences
  - toc: {permalink: true}

nav:
  - Contents: index.md
  - Tutorials:
      - First steps: tutorials/first-steps.md
      - tutorials/second-host.md
      - tutorials/share-a-lab.md
      - tutorials/nova-protocol.md
  - How-to guides:
      - how-to/troubleshooting.md
      - how-to/operate.md
      - how-to/maintenance.md
      - how-to/failing-cards.md
      - how-to/reset-cards.md
      - how-to/linked-cards.md
      - how-to/partitions.md
      - how-to/reshape-cards.md
      - how-to/as-code.md
      - how-to/physical-cards.md
      - how-to/monitor.md
      - how-to/notifications.md
      - how-to/run-programs.md
      - how-to/claims.md
      - how-to/queue.md
      - how-to/quotas.md
      - how-to/reservations.md
      - how-to/clean-devices.md
      - how-to/program-fpgas.md
      - how-to/shared-devices.md
      - how-to/deploy.md
      - how-to/upgrade.md
      - how-to/idle-and-unclaimed.md
      - how-to/enforce-claims.md
      - how-to/people.md
      - how-to/access.md
      - how-to/back-up-and-restore.md
      - how-to/high-availability.md
      - how-to/openstack.md
      - how-to/move-from-cyborg.md
      - how-to/kubernetes.md
      - how-to/lend-to-kubernetes.md
      - how-to/lend-on-demand.md
      - how-to/compute-and-kubernetes-node.md
      - how-to/write-a-driver.md
  - Reference:
      - reference/commands.md
      - reference/configuration.md
      - reference/python-client.md
      - reference/api.md
      - reference/policy.md
      - reference/dashboard.md
      - reference/demo.md
      - reference/drivers.md
      - reference/drives.md
      - reference/cyborg.md
      - reference/kubernetes.md
      - reference/dra-driver.md
      - reference/health-signals.md
      - reference/fault-rules.md
      - reference/telemetry.md
      - reference/webhook.md
      - reference/performance.md
  - Explanation:
      - explanation/concepts.md
      - explanation/between-holders.md
      - explanation/openstack.md
      - explanation/security.md
      - explanation/architecture.md
      - explanation/fault-testing.md
      - explanation/fuzzing.md
