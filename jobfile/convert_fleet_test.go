package jobfile

import (
	"testing"
)

func TestATimersJobIsLimitedAsSystemdWouldLimitIt(t *testing.T) {
	timeout := func(value string) map[string]string { return map[string]string{"backup.timeout": value} }
	for _, m := range []conversion{
		{name: "a simple service has started at once", text: "TimeoutSec=30", want: timeout("~")},
		{name: "its run has another key", text: "TimeoutStartSec=30\nRuntimeMaxSec=1h", want: timeout("1h")},
		{name: "a oneshot starts until it ends", text: "Type=oneshot\nTimeoutSec=30", want: timeout("30s")},
		{name: "and has no run", text: "Type=oneshot\nRuntimeMaxSec=30", want: timeout("~")},
		{
			name: "each command has the limit", text: "Type=oneshot\nTimeoutStartSec=1h\nExecStartPre=/bin/dump",
			want: timeout("2h"), warning: "all the commands together",
		},
		{
			name: "ExecStartPost runs beside a simple service", text: "ExecStartPost=/bin/announce",
			want: map[string]string{"backup.command": "[/bin/backup]", "backup.hooks.post_start": "exec /bin/announce"},
		},
		{
			name: "the default start limit ends its retries", text: "Type=oneshot\nRestart=on-failure",
			want: map[string]string{"backup.restart.max_attempts": "5", "backup.restart.window": "10s"},
		},
		{name: "it ends when it succeeds", text: "Restart=always", warning: "taken as on-failure"},
	} {
		m.text = "[Service]\nExecStart=/bin/backup\n" + m.text
		m.check(t, "backup.service", "backup.timer", "[Timer]\nOnCalendar=daily UTC\n")
	}
}

func TestTimersTickAsUnderSystemd(t *testing.T) {
	schedule := func(value string) map[string]string { return map[string]string{"backup.schedule": value} }
	for _, m := range []conversion{
		{name: "M is a month", text: "OnUnitActiveSec=1M", want: schedule("'@every 730h30m'")},
		{name: "m is a minute", text: "OnUnitActiveSec=1m", want: schedule("'@every 1m'")},
		{name: "from Sunday to Sunday", text: "OnCalendar=Sun..Sun 3:00", want: schedule("00 3 * * sun-sun")},
		{name: "no zone", text: "OnCalendar=03:00", warning: "is in UTC"},
	} {
		service := m
		service.text = "[Service]\nExecStart=/bin/backup\n"
		service.check(t, "backup.service", "backup.timer", "[Timer]\n"+m.text)
	}
}

func TestUnitKeysMeanWhatTheyDoUnderSystemd(t *testing.T) {
	for _, m := range []conversion{
		{
			name: "no limit on a stop",
			text: "TimeoutStopSec=infinity",
			want: map[string]string{"web.stop.grace": "8760h"},
		},
		{
			name: "ExecStop leaves the signal its time", text: "TimeoutStopSec=20\nExecStop=/bin/drain",
			want: map[string]string{"web.stop.grace": "40s"},
		},
		{
			name: "a simple service remains", text: "RemainAfterExit=yes",
			want: map[string]string{"web.command": `"/bin/web || exit\nexec sleep 2147483647"`},
		},
		{
			name: "a directory that may be missing", text: "WorkingDirectory=-/srv",
			want: map[string]string{
				"web.workdir": "/", "web.command": `"[ ! -e /srv ] || cd /srv || exit\nexec /bin/web"`,
			},
		},
		{
			name: "a start limit for all time",
			text: "Restart=always\n[Unit]\nStartLimitIntervalSec=infinity\nStartLimitBurst=3",
			want: map[string]string{"web.restart": "{max_attempts: 3, delay: 100ms, max_delay: 100ms}"},
		},
		{
			name: "MemoryMax wins",
			text: "MemoryMax=1G\nMemoryLimit=1M",
			want: map[string]string{"web.resources.memory": "1GiB"},
		},
		{name: "who reads a file", text: "User=www\nEnvironmentFile=-/etc/web", warning: "read by www"},
	} {
		m.text = "[Service]\nExecStart=/bin/web\n" + m.text
		m.check(t, "web.service")
	}
}

func TestUnitsArePlacedAsFleetWouldPlaceThem(t *testing.T) {
	for _, m := range []conversion{
		{
			name: "the first machine counts", text: "MachineID=a\nMachineID=b",
			want: map[string]string{"web.placement.node": "a"}, warning: "MachineID=b is ignored",
		},
		{
			name: "two equals signs", text: "MachineMetadata=disk==ssd",
			want: map[string]string{"web.placement.constraints": "[labels.disk == ssd]"},
		},
	} {
		m.text = "[Service]\nExecStart=/bin/web\n[X-Fleet]\n" + m.text
		m.check(t, "web.service")
	}
}
