apiVersion: apps/v1
kind: Deployment
metadata: { name: frontend, namespace: store }
spec:
  replicas: 2
  selector: { matchLabels: { app: frontend } }
  template:
    metadata: { labels: { app: frontend } }
    spec:
      containers: [{ name: main, image: example/frontend, ports: [{ name: http, containerPort: 8080 }] }]
---
apiVersion: apps/v1
kind: Deployment
metadata: { name: catalog, namespace: store }
spec:
  replicas: 3
  selector: { matchLabels: { app: catalog } }
  template:
    metadata: { labels: { app: catalog } }
    spec:
      containers: [{ name: main, image: example/catalog, ports: [{ name: http, containerPort: 8080 }] }]
---
apiVersion: apps/v1
kind: Deployment
metadata: { name: cart, namespace: store }
spec:
  selector: { matchLabels: { app: cart } }
  template:
    metadata: { labels: { app: cart } }
    spec:
      containers: [{ name: main, image: example/cart, ports: [{ name: http, containerPort: 8080 }] }]
---
apiVersion: apps/v1
kind: Deployment
metadata: { name: checkout, namespace: store }
spec:
  selector: { matchLabels: { app: checkout } }
  template:
    metadata: { labels: { app: checkout } }
    spec:
      containers: [{ name: main, image: example/checkout, ports: [{ name: grpc, containerPort: 50051 }] }]
---
apiVersion: apps/v1
kind: Deployment
metadata: { name: cache, namespace: store }
spec:
  selector: { matchLabels: { app: cache } }
  template:
    metadata: { labels: { app: cache } }
    spec:
      containers: [{ name: main, image: example/cache, ports: [{ containerPort: 6379 }] }]
---
apiVersion: apps/v1
kind: StatefulSet
metadata: { name: db, namespace: store }
spec:
  serviceName: db
  replicas: 2
  selector: { matchLabels: { app: db } }
  template:
    metadata: { labels: { app: db } }
    spec:
      containers: [{ name: main, image: example/db, ports: [{ name: postgres, containerPort: 5432 }] }]
---
apiVersion: apps/v1
kind: Deployment
metadata: { name: ledger, namespace: payments }
spec:
  selector: { matchLabels: { app: ledger } }
  template:
    metadata: { labels: { app: ledger } }
    spec:
      containers: [{ name: main, image: example/ledger, ports: [{ name: http, containerPort: 8080 }] }]
---
apiVersion: apps/v1
kind: Deployment
metadata: { name: statsd, namespace: monitoring }
spec:
  selector: { matchLabels: { app: statsd } }
  template:
    metadata: { labels: { app: statsd } }
    spec:
      containers:
        [{ name: main, image: example/statsd, ports: [{ name: metrics, containerPort: 8125, protocol: UDP }] }]
