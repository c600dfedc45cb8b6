// Package proof holds the tests that judge the built broker from outside, with real
// processes, sockets and mounts. It has no code of its own; docs/conformance.md lists what it shows.
package proof
