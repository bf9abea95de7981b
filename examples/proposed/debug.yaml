# A change to examples/shop that a review should catch: it lets every pod in the namespace reach the database.
apiVersion: networking.k8s.io/v1
kind: NetworkPolicy
metadata:
  name: debug
  namespace: shop
spec:
  podSelector: {}
  ingress:
    - from:
        - podSelector: {}
      ports: [{ port: 5432 }]
  egress:
    - to:
        - podSelector:
            matchLabels: { app: db }
      ports: [{ port: 5432 }]
