apiVersion: v1
kind: Pod
metadata:
  name: web
  namespace: shop
  labels: { app: web }
spec:
  containers:
    - name: web
      image: example/web
      ports: [{ name: http, containerPort: 8080 }]
status:
  podIPs: [{ ip: 10.0.0.10 }, { ip: "fd00::10" }]
---
apiVersion: v1
kind: Pod
metadata:
  name: api
  namespace: shop
  labels: { app: api }
spec:
  containers:
    - name: api
      image: example/api
      ports: [{ name: http, containerPort: 8080 }]
status:
  podIPs: [{ ip: 10.0.0.11 }, { ip: "fd00::11" }]
---
apiVersion: v1
kind: Pod
metadata:
  name: db
  namespace: shop
  labels: { app: db }
spec:
  containers:
    - name: db
      image: example/db
      ports: [{ name: postgres, containerPort: 5432 }]
status:
  podIPs: [{ ip: 10.0.0.12 }, { ip: "fd00::12" }]
---
apiVersion: v1
kind: Pod
metadata:
  name: coredns
  namespace: kube-system
  labels: { k8s-app: kube-dns }
spec:
  containers:
    - name: coredns
      image: example/coredns
      ports: [{ name: dns, containerPort: 53, protocol: UDP }]
status:
  podIPs: [{ ip: 10.0.0.53 }, { ip: "fd00::53" }]
