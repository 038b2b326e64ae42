apiVersion: v2
name: lowtide
description: A cluster-aware garbage collector for in-cluster OCI registries
type: application
version: 0.2.0
appVersion: 0.2.0
kubeVersion: ">=1.30.0-0"
keywords: [registry, garbage-collection, retention]
