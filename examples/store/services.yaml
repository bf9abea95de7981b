apiVersion: v1
kind: Service
metadata: { name: frontend, namespace: store }
spec:
  selector: { app: frontend }
  ports: [{ name: http, port: 80, targetPort: http }]
---
apiVersion: v1
kind: Service
metadata: { name: catalog, namespace: store }
spec:
  ipFamilyPolicy: RequireDualStack
  selector: { app: catalog }
  ports: [{ name: http, port: 80, targetPort: http }]
---
apiVersion: v1
kind: Service
metadata: { name: cart, namespace: store }
spec:
  clusterIP: 10.96.0.80
  selector: { app: cart }
  ports: [{ port: 80, targetPort: 8080 }]
---
apiVersion: v1
kind: Service
metadata: { name: checkout, namespace: store }
spec:
  selector: { app: checkout }
  ports: [{ name: grpc, port: 443, targetPort: grpc }]
---
apiVersion: v1
kind: Service
metadata: { name: cache, namespace: store }
spec:
  selector: { app: cache }
  ports: [{ port: 6379 }]
---
apiVersion: v1
kind: Service
metadata: { name: db, namespace: store }
spec:
  clusterIP: None
  selector: { app: db }
  ports: [{ name: postgres, port: 5432 }]
---
apiVersion: v1
kind: Service
metadata: { name: db-read, namespace: store }
spec:
  selector: { app: db }
  ports: [{ port: 5433, targetPort: postgres }]
---
apiVersion: v1
kind: Service
metadata: { name: ledger, namespace: payments }
spec:
  selector: { app: ledger }
  ports: [{ name: http, port: 80, targetPort: http }]
---
apiVersion: v1
kind: Service
metadata: { name: statsd, namespace: monitoring }
spec:
  selector: { app: statsd }
  ports: [{ name: metrics, port: 125, targetPort: metrics, protocol: UDP }]
---
apiVersion: v1
kind: Service
metadata: { name: ledger, namespace: store }
spec:
  type: ExternalName
  externalName: ledger.payments.svc.cluster.local
