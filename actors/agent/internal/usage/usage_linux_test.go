package usage

import (
	"bufio"
	"fmt"
	"io"
	"os"
	"os/exec"
	"runtime"
	"strconv"
	"syscall"
	"testing"
)

const holdVariable = "USAGE_TEST_HOLD"

// TestMain also serves as a process that holds some MiB until its input ends.
func TestMain(m *testing.M) {
	mebibytes, err := strconv.Atoi(os.Getenv(holdVariable))
	if err != nil {
		os.Exit(m.Run())
	}
	held := hold(mebibytes)
	fmt.Println("holding")
	_, _ = io.Copy(io.Discard, os.Stdin)
	runtime.KeepAlive(held)
	syscall.Exit(0)
}

// hold maps the memory itself, so that the race detector does not multiply it.
func hold(mebibytes int) []byte {
	const flags = syscall.MAP_PRIVATE | syscall.MAP_ANON | syscall.MAP_POPULATE
	held, err := syscall.Mmap(-1, 0, mebibytes<<20, syscall.PROT_READ|syscall.PROT_WRITE, flags)
	if err != nil {
		panic(err)
	}
	return held
}

func reap(t *testing.T, command *exec.Cmd) *Meter {
	if err := command.Run(); err != nil {
		t.Fatal(err)
	}
	meter := &Meter{}
	meter.AddReaped(command.ProcessState.SysUsage().(*syscall.Rusage))
	return meter
}

func TestAProcessThatHasEndedGivesItsTimeAndItsPeak(t *testing.T) {
	t.Setenv(holdVariable, "200")
	got := reap(t, exec.Command("sh", "-c", `"$0"; true`, os.Args[0])).Result()
	if got.CpuNanos <= 0 || got.PeakMemoryBytes < 200<<20 || got.PeakMemoryBytes > 300<<20 {
		t.Errorf("it used %v", got)
	}
}

func TestASmallProcessIsNotChargedWithItsParentsMemory(t *testing.T) {
	held := hold(64)
	defer func() { _ = syscall.Munmap(held) }()
	if got := reap(t, exec.Command("true")).Result(); got.PeakMemoryBytes > 16<<20 {
		t.Errorf("it used %v", got)
	}
}

func TestASampleAddsUpATasksProcesses(t *testing.T) {
	t.Setenv(holdVariable, "100")
	command := exec.Command("sh", "-c", `exec 3<&0; "$0" <&3 & "$0" <&3 & wait`, os.Args[0])
	input, _ := command.StdinPipe()
	output, _ := command.StdoutPipe()
	if err := command.Start(); err != nil {
		t.Fatal(err)
	}
	defer func() {
		input.Close()
		_ = command.Wait()
	}()
	lines := bufio.NewScanner(output)
	lines.Scan()
	lines.Scan()
	var meter Meter
	meter.AddSample(Descendants(command.Process.Pid))
	if got := meter.Result().PeakMemoryBytes; got < 200<<20 || got > 300<<20 {
		t.Errorf("they have %d MiB", got>>20)
	}
}
