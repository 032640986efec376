package delivery

import "testing"

func TestATailThatIsBehindAResultDoesNotRepeatItsLines(t *testing.T) {
	c, sink := newFakeCluster(t, 2), newFakeSink()
	task := c.start(0, 1, true).print("a1\n")
	c.then(func() {
		c.copied = true
		task.print("a2\n").succeed()
	})
	c.then(func() {
		expectText(t, sink.stdout, "a1\na2\n")
		c.copied = false
	})
	c.then(func() { c.start(1, 1, true).print("b\n").succeed() })
	sink.deliver(c, Options{Fresh: true})
	expectText(t, sink.stdout, "a1\na2\nb\n")
}

func TestATailThatBeginsTooEarlyDoesNotRepeatAnEarlierDelivery(t *testing.T) {
	c, sink := newFakeCluster(t, 2), newFakeSink()
	c.start(0, 1, true).print("a\n").succeed()
	sink.deliver(c, Options{Fresh: true, Phase: func() Phase { return Ending }})

	c.copied = true
	c.then(func() { c.copied = false })
	c.then(func() { c.start(1, 1, true).print("b\n").succeed() })
	sink.deliver(c, Options{})
	expectText(t, sink.stdout, "a\nb\n")
}
