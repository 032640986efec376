// Package compat tests that what the last release promised still holds: its protos, and the Go names in its manual.
// The upgrade of a running cluster needs root and the repository's history, so that test is in test/system.
package compat
