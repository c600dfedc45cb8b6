apiVersion: v2
name: csiward
description: The csiward broker in a DaemonSet of its own, holding one CSI driver's registration with kubelet
type: application
version: 0.2.0
appVersion: dev
