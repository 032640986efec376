package staging

import "testing"

// BenchmarkATaskWithSharedInputs times what a task that leaves its inputs alone costs its node, after the first.
func BenchmarkATaskWithSharedInputs(b *testing.B) {
	for _, input := range []struct{ name, script string }{
		{"script", "echo true >work.sh"},
		{"large", "head -c 100000000 /dev/zero >large"},
		{"tree", "for d in $(seq 100); do mkdir -p lib/$d; for f in $(seq 100); do echo $d $f >lib/$d/$f; done; done"},
	} {
		b.Run(input.name, func(b *testing.B) {
			n := newNode(b)
			template := n.template(input.script)
			once := func() {
				k := n.newTask(template)
				must(b, k.stage())
				k.tidy()
			}
			once()
			for b.Loop() {
				once()
			}
		})
	}
}
