# Kills a command that exec or a health check has started, and all that descends from it.
# The first argument is how the command's marker in its environment begins. The rest are processes known to be its.
# It uses only what is built into a shell.
mark=$1
shift
found=" $* "
exec 2>/dev/null

marked() {
	while read -r text || [ -n "$text" ]; do
		case $text in *"$mark"*) return 0 ;; esac
	done
	return 1
}

# Each is stopped as it is found, so that none can fork or orphan a child meanwhile.
[ $# = 0 ] || kill -STOP "$@"
again=1
while [ -n "$again" ]; do
	again=
	for dir in /proc/[0-9]*; do
		pid=${dir#/proc/}
		case " 1 $$ $found" in *" $pid "*) continue ;; esac
		read -r line <"$dir/stat" || continue
		# These are its state, parent, group and session.
		set -- ${line##*) }
		case $found in
		*" $2 "* | *" $4 "*) ;;
		*) marked <"$dir/environ" || continue ;;
		esac
		kill -STOP "$pid"
		found="$found$pid "
		again=1
	done
done
kill -KILL $found
exit 0
