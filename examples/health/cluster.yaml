apiVersion: v1
kind: Pod
metadata:
  name: health-n1
  namespace: kube-system
  annotations: { tapwall/entity: health }
spec: { nodeName: n1 }
status: { podIP: 10.0.1.2 }
---
apiVersion: v1
kind: NodeList
items:
  - metadata: { name: n1 }
    status: { addresses: [{ type: InternalIP, address: 192.0.2.1 }] }
  - metadata: { name: n2 }
    status: { addresses: [{ type: InternalIP, address: 192.0.2.2 }] }
