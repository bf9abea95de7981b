# Shows every lookup in the flow log, and blocks nothing:
#
#   tapwall replay fixtures/pcaps/shop.pcap -f examples/shop -f examples/dns-visibility --flows - --flows-format text
apiVersion: cilium.io/v2
kind: CiliumClusterwideNetworkPolicy
metadata:
  name: dns-visibility
spec:
  endpointSelector: {}
  enableDefaultDeny: { egress: false }
  egress:
    - toEndpoints:
        - matchLabels: { io.kubernetes.pod.namespace: kube-system, k8s-app: kube-dns }
      toPorts:
        - ports: [{ port: "53", protocol: UDP }, { port: "53", protocol: TCP }]
          rules:
            dns: [{ matchPattern: "*" }]
