# Runs a string command beneath the engine's init, which signals this process group.
# The container ends when this script does. So after a stop signal it waits for whatever the
# command's shell has left running, and signals those that are in other groups.
# The first argument is the container's stop signal, and the rest is the command.
# It runs in any image with a /bin/sh. The variables that it sets before the command are prefixed,
# so that none is also the command's.
troupe_stop=$1
troupe_signal=
shift
for troupe_name in HUP INT QUIT TERM USR1 USR2 WINCH "$troupe_stop"; do
	trap "troupe_signal=$troupe_name" "$troupe_name"
done

# A shell would report the death of its child on standard error.
exec 3>&2 2>/dev/null

count_kills() {
	for troupe_file in /sys/fs/cgroup/memory.events /sys/fs/cgroup/memory/memory.oom_control; do
		[ -r "$troupe_file" ] || continue
		while read -r troupe_name troupe_count; do
			[ "$troupe_name" != oom_kill ] || troupe_kills=$troupe_count
		done <"$troupe_file"
	done
}
troupe_kills=
count_kills

# The command stays in the foreground. In the background it would ignore INT and QUIT.
[ -n "$troupe_signal" ] || (exec "$@" 2>&3 3>&-)
code=$?

rounds=-1
case $troupe_signal in
"") stopping= ;;
INT | QUIT | TERM | "$troupe_stop") stopping=1 ;;
# Another signal may only have asked for a reload, and then no KILL follows. So the wait is at most ten seconds.
*) stopping=$((code > 128)) rounds=100 ;;
esac

signalled=" $$ "
while [ "$stopping" = 1 ] && [ "$rounds" != 0 ]; do
	stopping=
	rounds=$((rounds - 1))
	for file in /proc/[0-9]*/stat; do
		read -r line <"$file" || continue
		case ${line%% *} in $$ | $PPID) continue ;; esac
		# These are its state, parent and group. Whatever is left descends from an orphan, whose parent is an init.
		set -- ${line##*) }
		case $2 in 1 | $PPID) ;; *) continue ;; esac
		[ "$1" != Z ] || continue
		stopping=1
		case $signalled in *" $3 "*) continue ;; esac
		signalled="$signalled$3 "
		kill "-$troupe_signal" "-$3"
	done
	[ -z "$stopping" ] || sleep 0.1 || sleep 1
done

# The engine can miss a kill for memory that comes just before the end.
before=$troupe_kills
count_kills
if [ "$troupe_kills" != "$before" ]; then
	printf '\n%s\n' "@MEMORY@" >&3
	exit 137
fi
exit $code
