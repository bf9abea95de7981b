# A runner may look up and reach these domains, and nothing else. Nothing may connect to it.
apiVersion: cilium.io/v2
kind: CiliumNetworkPolicy
metadata:
  name: runner
  namespace: ci
spec:
  endpointSelector:
    matchLabels: { role: runner }
  ingress:
    - {}
  egress:
    - toEndpoints:
        - matchLabels: { role: gateway }
      toPorts:
        - ports:
            - { port: "53", protocol: ANY }
          rules:
            dns: &allowed
              - matchName: deb.debian.org
              - matchPattern: "*.example.com"
    - toFQDNs: *allowed
      toPorts:
        - ports:
            - { port: "80", protocol: TCP }
            - { port: "443", protocol: TCP }
