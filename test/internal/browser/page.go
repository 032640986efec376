//go:build system

package browser

import (
	"errors"
	"fmt"
	"strings"
	"time"

	"github.com/troupe/troupe/test/internal/program"
)

// Open goes to an address.
func (b *Browser) Open(url string) {
	b.t.Helper()
	b.must("Page.navigate", params{"url": url}, nil)
}

// Resize gives the page a window of this width.
func (b *Browser) Resize(width int) {
	b.must("Emulation.setDeviceMetricsOverride", params{
		"width": width, "height": 900, "deviceScaleFactor": 1, "mobile": false,
	}, nil)
}

// Prefer sets the system's colour scheme: "light" or "dark".
func (b *Browser) Prefer(scheme string) {
	b.must("Emulation.setEmulatedMedia", params{
		"features": []params{{"name": "prefers-color-scheme", "value": scheme}},
	}, nil)
}

// Eval returns the value of an expression, or of the promise that it gives, as a string.
func (b *Browser) Eval(expression string) string {
	b.t.Helper()
	value, err := b.eval(expression)
	if err != nil {
		b.t.Fatalf("%s: %v", expression, err)
	}
	return value
}

func (b *Browser) eval(expression string) (string, error) {
	var reply struct {
		Result           struct{ Value, Description string }
		ExceptionDetails *struct{}
	}
	err := b.call("Runtime.evaluate", params{
		"expression": "Promise.resolve(" + expression + ").then(String)", "awaitPromise": true,
	}, &reply)
	if err == nil && reply.ExceptionDetails != nil {
		err = errors.New(reply.Result.Description)
	}
	return reply.Result.Value, err
}

// Await waits for an expression's value to contain some texts. If the expression throws, it is tried again.
func (b *Browser) Await(expression string, texts ...string) {
	b.t.Helper()
	var value string
	var err error
	fail := func(format string, args ...any) {
		b.t.Helper()
		b.t.Fatalf("%s\nit is %q (%v), and the page says:\n%s", fmt.Sprintf(format, args...), value, err,
			b.Eval("[location, document.body.innerText]"))
	}
	program.Poll(fail, 50*time.Millisecond, fmt.Sprintf("%s to have %q", expression, texts), func() bool {
		value, err = b.eval(expression)
		for _, text := range texts {
			if !strings.Contains(value, text) {
				return false
			}
		}
		return err == nil
	})
}

// Shows waits for texts in the first element that a selector finds. Any run of white space there counts as one space.
func (b *Browser) Shows(selector string, texts ...string) {
	b.t.Helper()
	b.Await(fmt.Sprintf(`document.querySelector(%q).innerText.replace(/\s+/g, ' ')`, selector), texts...)
}

// Press presses keys in turn, each a character or a name such as "Enter".
func (b *Browser) Press(keys ...string) {
	b.t.Helper()
	codes := map[string]int{
		"Tab": 9, "Enter": 13, "Escape": 27, "End": 35, "Home": 36, "ArrowLeft": 37, "ArrowUp": 38, "ArrowRight": 39,
		"ArrowDown": 40,
	}
	for _, key := range keys {
		text := key
		if codes[key] != 0 {
			text = map[string]string{"Enter": "\r"}[key]
		}
		b.must("Input.dispatchKeyEvent", params{
			"type": "keyDown", "key": key, "text": text, "windowsVirtualKeyCode": codes[key],
		}, nil)
		b.must("Input.dispatchKeyEvent", params{"type": "keyUp", "key": key, "windowsVirtualKeyCode": codes[key]}, nil)
	}
}

// Type presses the key of each character.
func (b *Browser) Type(text string) { b.Press(strings.Split(text, "")...) }

// Focused is an expression for the name of the element that has the focus.
const Focused = "(document.activeElement.ariaLabel ?? document.activeElement.innerText)"

// TabTo presses Tab until the focus is on the element whose name has this prefix, and checks that the focus is visible.
func (b *Browser) TabTo(name string) {
	b.t.Helper()
	const limit = 100
	for range limit {
		b.Press("Tab")
		if b.Eval("document.activeElement !== document.body") == "true" && strings.HasPrefix(b.Eval(Focused), name) {
			if b.Eval("getComputedStyle(document.activeElement).outlineStyle") == "none" {
				b.t.Errorf("%s has the focus, and does not show it", name)
			}
			return
		}
	}
	b.t.Fatalf("Tab does not reach %s in:\n%s", name, b.Eval("document.body.innerText"))
}

// Frames returns the addresses of the page's frames that are of its own site, or could not be loaded.
func (b *Browser) Frames() (urls []string) {
	var reply struct {
		FrameTree struct {
			ChildFrames []struct{ Frame struct{ URL string } }
		}
	}
	b.must("Page.getFrameTree", nil, &reply)
	for _, child := range reply.FrameTree.ChildFrames {
		urls = append(urls, child.Frame.URL)
	}
	return urls
}
