// Package cluster tests the image, the chart and the output of csiward inject on a real Kubernetes.
// Its tests are behind the build tag cluster, and run.sh makes the cluster that they need.
package cluster
