// Package proof holds the tests that judge the built broker from outside, with real
// processes, sockets and mounts. Its tests need the build tag long; docs/development.md lists what it shows.
package proof
