package agent

import (
	"bytes"
	"regexp"
	"slices"
	"strings"
	"sync"
	"unicode"
)

const (
	// tailBytes is how much of a check's output is kept, and shownLines and shownBytes bound what a reason has of it.
	tailBytes, shownLines, shownBytes = 4096, 3, 400
	// minSecretPiece is the shortest piece of a secret that is masked. A shorter secret is masked whole.
	minSecretPiece = 8
	mask      = "[secret]"
)

// escapes matches the sequences that colour text or move the cursor.
var escapes = regexp.MustCompile(`\x1b\[[0-?]*[ -/]*[@-~]`)

// outputTail keeps the end of what a check prints. It is safe for concurrent use, since a check has two streams, and
// may still be printing when it is given up.
type outputTail struct {
	mu   sync.Mutex
	data []byte
	// cut is set once something has been dropped.
	cut bool
}

func (o *outputTail) Write(more []byte) (int, error) {
	o.mu.Lock()
	defer o.mu.Unlock()
	o.cut = o.cut || len(o.data)+len(more) > tailBytes
	o.data = append(o.data, more[max(len(more)-tailBytes, 0):]...)
	o.data = slices.Delete(o.data, 0, max(len(o.data)-tailBytes, 0))
	return len(more), nil
}

// text returns the last lines as one line of plain text, without the secrets.
func (o *outputTail) text(secrets map[string][]byte) string {
	o.mu.Lock()
	defer o.mu.Unlock()
	data := escapes.ReplaceAll(o.data, nil)
	hidden := secretsIn(data, secrets)
	var masked strings.Builder
	for i, b := range data {
		switch {
		case o.cut && i < minSecretPiece:
			// This may be the end of a secret, and too short to be known for one.
		case !hidden[i]:
			masked.WriteByte(b)
		case i == 0 || !hidden[i-1]:
			masked.WriteString(mask)
		}
	}

	var lines []string
	for line := range strings.Lines(strings.ToValidUTF8(masked.String(), "?")) {
		words := strings.FieldsFunc(line, func(r rune) bool { return r == ' ' || !unicode.IsPrint(r) })
		if len(words) > 0 {
			lines = append(lines, strings.Join(words, " "))
		}
	}
	text := strings.Join(lines[max(len(lines)-shownLines, 0):], " | ")
	if len(text) > shownBytes {
		text = "..." + strings.ToValidUTF8(text[len(text)-shownBytes:], "")
	}
	return text
}

// secretsIn marks the bytes of text that belong to a secret. It looks for pieces, since a check may print only one
// line of a secret, or the password in its URL.
func secretsIn(text []byte, secrets map[string][]byte) []bool {
	hidden := make([]bool, len(text))
	for _, secret := range secrets {
		secret = bytes.TrimSpace(secret)
		size := min(len(secret), minSecretPiece)
		if size == 0 {
			continue
		}
		starts := make(map[string][]int)
		for at := 0; at+size <= len(text); at++ {
			piece := string(text[at : at+size])
			starts[piece] = append(starts[piece], at)
		}
		for at := 0; at+size <= len(secret) && len(starts) > 0; at++ {
			piece := string(secret[at : at+size])
			for _, start := range starts[piece] {
				for i := range size {
					hidden[start+i] = true
				}
			}
			delete(starts, piece)
		}
	}
	return hidden
}
