# Names and requests, for the pods of examples/shop:
#
#   tapwall check shop/api pay.example.com 443 -f examples/shop/pods.yaml -f examples/names
#   tapwall check shop/web shop/api 8080 --method DELETE --path /orders/7 -f examples/shop/pods.yaml -f examples/names
apiVersion: cilium.io/v2
kind: CiliumNetworkPolicy
metadata:
  name: api
  namespace: shop
spec:
  endpointSelector:
    matchLabels: { app: api }
  ingress:
    - fromEndpoints: [{ matchLabels: { app: web } }]
      toPorts:
        - ports: [{ port: "8080", protocol: TCP }]
          rules:
            http:
              - { method: GET, path: "/orders/[0-9]+" }
              - { method: POST, path: /orders, headers: ["X-Client: web"] }
  egress:
    - toEndpoints:
        - matchLabels: { io.kubernetes.pod.namespace: kube-system, k8s-app: kube-dns }
      toPorts:
        - ports: [{ port: "53", protocol: UDP }, { port: "53", protocol: TCP }]
          rules:
            dns: [{ matchPattern: "*.example.com" }]
    - toFQDNs: [{ matchName: pay.example.com }]
      toPorts:
        - ports: [{ port: "443", protocol: TCP }]
          serverNames: [pay.example.com]
