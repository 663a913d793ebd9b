# docs/deploy.md says which secrets to make first.
apiVersion: kustomize.config.k8s.io/v1beta1
kind: Kustomization
namespace: muster
resources:
  - namespace.yaml
  - nats.yaml
  - coordinator.yaml
  - worker.yaml
  - monitoring.yaml # needs the Prometheus Operator
  - scaling.yaml # needs KEDA
configMapGenerator:
  - { name: muster, files: [muster.toml] }
  - { name: nats, files: [nats.conf] }
images:
  - { name: muster, newName: registry.example.com/muster, newTag: 0.1.0 }
