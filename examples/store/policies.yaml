apiVersion: networking.k8s.io/v1
kind: NetworkPolicy
metadata: { name: frontend, namespace: store }
spec:
  podSelector: { matchLabels: { app: frontend } }
  ingress:
    - ports: [{ port: http }]
---
apiVersion: networking.k8s.io/v1
kind: NetworkPolicy
metadata: { name: catalog, namespace: store }
spec:
  podSelector: { matchLabels: { app: catalog } }
  ingress:
    - from: [{ podSelector: { matchExpressions: [{ key: app, operator: In, values: [frontend, checkout] }] } }]
      ports: [{ port: http }]
---
apiVersion: networking.k8s.io/v1
kind: NetworkPolicy
metadata: { name: cart, namespace: store }
spec:
  podSelector: { matchLabels: { app: cart } }
  ingress:
    - from: [{ podSelector: { matchExpressions: [{ key: app, operator: In, values: [frontend, checkout] }] } }]
      ports: [{ port: http }]
---
apiVersion: networking.k8s.io/v1
kind: NetworkPolicy
metadata: { name: checkout, namespace: store }
spec:
  podSelector: { matchLabels: { app: checkout } }
  ingress:
    - from: [{ podSelector: { matchExpressions: [{ key: app, operator: In, values: [frontend] }] } }]
      ports: [{ port: grpc }]
---
apiVersion: networking.k8s.io/v1
kind: NetworkPolicy
metadata: { name: cache, namespace: store }
spec:
  podSelector: { matchLabels: { app: cache } }
  ingress:
    - from: [{ podSelector: { matchExpressions: [{ key: app, operator: In, values: [cart] }] } }]
      ports: [{ port: 6379 }]
---
apiVersion: networking.k8s.io/v1
kind: NetworkPolicy
metadata: { name: db, namespace: store }
spec:
  podSelector: { matchLabels: { app: db } }
  ingress:
    - from: [{ podSelector: { matchExpressions: [{ key: app, operator: In, values: [catalog, checkout] }] } }]
      ports: [{ port: postgres }]
---
apiVersion: networking.k8s.io/v1
kind: NetworkPolicy
metadata: { name: ledger, namespace: payments }
spec:
  podSelector: {}
  ingress:
    - from:
        - namespaceSelector: { matchLabels: { kubernetes.io/metadata.name: store } }
          podSelector: { matchLabels: { app: checkout } }
---
# A common mistake, on purpose: the cache may send metrics, but may not look their server's name up.
apiVersion: networking.k8s.io/v1
kind: NetworkPolicy
metadata: { name: cache-egress, namespace: store }
spec:
  podSelector: { matchLabels: { app: cache } }
  policyTypes: [Egress]
  egress:
    - ports: [{ port: 8125, protocol: UDP }]
