apiVersion: v1
kind: Namespace
metadata:
  name: muster
  labels:
    # Each worker's Docker engine is a privileged container.
    pod-security.kubernetes.io/enforce: privileged
