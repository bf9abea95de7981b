# All that --kubeconfig needs. Bind the role to whichever user or service account the kubeconfig names.
apiVersion: rbac.authorization.k8s.io/v1
kind: ClusterRole
metadata:
  name: tapwall
rules:
  - { nonResourceURLs: [/apis, /apis/*, /readyz], verbs: [get] }
  - apiGroups: [""]
    resources: [namespaces, nodes, pods, services]
    verbs: [list, watch]
  - apiGroups: [discovery.k8s.io]
    resources: [endpointslices]
    verbs: [list, watch]
  - apiGroups: [networking.k8s.io]
    resources: [networkpolicies]
    verbs: [list, watch]
  - apiGroups: [cilium.io]
    resources: [ciliumnetworkpolicies, ciliumclusterwidenetworkpolicies, ciliumcidrgroups, ciliumnodes]
    verbs: [list, watch]
  - apiGroups: [policy.networking.k8s.io]
    resources: [adminnetworkpolicies, baselineadminnetworkpolicies, clusternetworkpolicies]
    verbs: [list, watch]
  # Policies that tapwall does not evaluate. It lists them only to say that they are there.
  - apiGroups:
      [
        projectcalico.org,
        crd.projectcalico.org,
        crd.antrea.io,
        k8s.ovn.org,
        network.openshift.io,
        networking.gke.io,
        networking.k8s.aws,
        vpcresources.k8s.aws,
      ]
    resources:
      [
        networkpolicies,
        globalnetworkpolicies,
        clusternetworkpolicies,
        applicationnetworkpolicies,
        fqdnnetworkpolicies,
        egressfirewalls,
        egressnetworkpolicies,
        securitygrouppolicies,
      ]
    verbs: [list, watch]
---
apiVersion: rbac.authorization.k8s.io/v1
kind: ClusterRoleBinding
metadata:
  name: tapwall
roleRef: { apiGroup: rbac.authorization.k8s.io, kind: ClusterRole, name: tapwall }
subjects:
  - { apiGroup: rbac.authorization.k8s.io, kind: User, name: tapwall }
