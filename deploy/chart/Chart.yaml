apiVersion: v2
name: lastcall
description: Stops a pod's sidecars when its workload has finished, so that meshed Jobs complete
type: application
version: 0.0.0 # `make dist` sets both versions
appVersion: dev
kubeVersion: ">=1.25.0-0"
