// Package differential holds the test of the broker's promise: a pod that gets a working volume
// without the broker gets one with it. Run it with -tags long; docs/development.md describes it.
package differential
