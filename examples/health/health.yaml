# Under --enable-policy always the health endpoint is isolated like any other, so other nodes cannot probe it:
#
#   tapwall check 192.0.2.2 kube-system/health-n1 4240 --enable-policy always -f examples/health
apiVersion: cilium.io/v2
kind: CiliumClusterwideNetworkPolicy
metadata:
  name: health-probes
spec:
  description: Nodes probe each other's health endpoints.
  endpointSelector:
    matchLabels: { "reserved:health": "" }
  ingress:
    - fromEntities: [remote-node]
  egress:
    - toEntities: [remote-node]
