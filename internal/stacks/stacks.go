// Package stacks finds out where a goroutine is stuck, at no cost until it is asked.
//
// Go gives goroutines no names. But a stack shows the arguments of each call, so a goroutine can be found by the
// receiver of a method that it is in. That method must not be inlined, and must use its receiver again after the call
// that is stuck, or else the receiver is no longer on the stack.
package stacks

import (
	"fmt"
	"regexp"
	"runtime"
	"strings"
)

// maxDumpBytes bounds the stacks of all goroutines together. Those past it are not found.
const maxDumpBytes = 64 << 20

// firstArgument matches the pointer in a line such as "main.(*server).handle(0xc000012345, 0x1)".
var firstArgument = regexp.MustCompile(`\((0x[0-9a-f]+)[,)]`)

// Dump has the stacks of the other goroutines at one moment, by the first arguments of their calls.
type Dump map[string][]string

// Take stops every goroutine for as long as it takes to read their stacks.
func Take() Dump {
	var text []byte
	for size := 1 << 20; len(text) == cap(text) && size <= maxDumpBytes; size *= 4 {
		text = make([]byte, size)
		text = text[:runtime.Stack(text, true)]
	}
	dump := Dump{}
	// The first is this goroutine's own.
	for _, stack := range strings.Split(string(text), "\n\n")[1:] {
		seen := map[string]bool{}
		for _, match := range firstArgument.FindAllStringSubmatch(stack, -1) {
			if pointer := match[1]; !seen[pointer] {
				seen[pointer] = true
				dump[pointer] = append(dump[pointer], strings.TrimSpace(stack))
			}
		}
	}
	return dump
}

// Of returns the stacks of the goroutines that were in a method of the receiver, which is a pointer. It may be empty.
func (d Dump) Of(receiver any) string { return strings.Join(d[fmt.Sprintf("%p", receiver)], "\n\n") }

// Of is [Dump.Of] for the present moment. To look for several receivers, take one dump.
func Of(receiver any) string { return Take().Of(receiver) }
