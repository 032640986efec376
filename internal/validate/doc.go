// Package validate checks requests, specs and what agents say of themselves, as far as that can be done without a
// cluster. The command line, the job file and the gateway all use it, so they refuse the same things in the same words.
// Begin with [ApplyRequest].
package validate
