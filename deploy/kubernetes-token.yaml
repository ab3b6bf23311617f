# A token for a server outside the cluster. It lasts until this Secret is deleted.
apiVersion: v1
kind: Secret
type: kubernetes.io/service-account-token
metadata:
  name: accelyard-reader
  namespace: accelyard
  annotations:
    kubernetes.io/service-account.name: accelyard-reader
