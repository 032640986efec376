// Package e2e tests the troupe binary as a user meets it. The tests need only Go, sh and the basic
// Unix tools. Those that read well as transcripts are in testdata.
package e2e
