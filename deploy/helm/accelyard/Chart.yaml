apiVersion: v2
name: accelyard
description: Accelyard's server, its agent, and the accounts with which they reach this cluster.
type: application
version: 0.2.0
appVersion: 0.2.0
