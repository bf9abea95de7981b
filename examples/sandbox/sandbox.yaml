apiVersion: v1
kind: Pod
metadata:
  name: build
  namespace: sandbox
  labels: { app: build }
spec:
  containers: [{ name: build, image: example/build }]
---
# The pod may look up these domains and connect to them over HTTPS, and do nothing else.
apiVersion: cilium.io/v2
kind: CiliumNetworkPolicy
metadata:
  name: allowed-domains
  namespace: sandbox
spec:
  endpointSelector: {}
  egress:
    - toEndpoints:
        - matchLabels: { io.kubernetes.pod.namespace: kube-system, k8s-app: kube-dns }
      toPorts:
        - ports: [{ port: "53", protocol: ANY }]
          rules:
            dns:
              - matchName: example.com
              - matchPattern: "*.example.com"
              # A resolver tries its search domains first. These names never leave the lab.
              - matchPattern: "**.cluster.local"
    - toFQDNs:
        - matchName: example.com
        - matchPattern: "*.example.com"
      toPorts:
        - ports: [{ port: "443", protocol: TCP }]
          serverNames: [example.com, "*.example.com"]
