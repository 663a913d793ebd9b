# What a rewritten check calls. The words in capitals after an @ become free file descriptors: for messages, for the
# exit codes of a pipe's commands, and for the pipe's own output.
exec @MESSAGES>&2
trap 'exit 1' USR1

# Arguments: an exit code, a line number and a command. Returns the code.
_muster_report() {
  case $1 in
    0 | 141) ;;
    *) printf '[Line %s exited %s: %s]\n' "$2" "$1" "$3" >&@MESSAGES ;;
  esac
  return "$1"
} 2>/dev/null

# Fails the check from a subshell whose exit code nothing would see.
_muster_abort() {
  kill -USR1 $$
  exit 1
} 2>/dev/null

# Follows a search that failed under `!`, which is fine only if it found nothing. Arguments: as for the report.
_muster_answer() {
  [ "$1" = 1 ] || _muster_report "$@" || _muster_abort
  return 1
} 2>/dev/null

# Arguments: an exit code, and a pattern of the codes that count as success.
_muster_allow() {
  case $1 in $2) return 0 ;; esac
  return "$1"
} 2>/dev/null

# These two begin a command of a pipe. They turn `set -e` off around the command's subshell, and on again inside it.
# Each keeps the value of $?, which is its argument.
_muster_stage() {
  _muster_options=$-
  set +e
  return "$1"
} 2>/dev/null

_muster_stage_begins() {
  case $_muster_options in *e*) set -e ;; esac
  return "$1"
} 2>/dev/null

# Reads what the command left unread, so that its writer can finish and give a true exit code. A writer that goes on
# for too long is cut off, and may then exit as it likes. Arguments: the command's exit code, and its number.
_muster_stage_ends() {
  if [ "$2" != 1 ] && _muster_never_ends 3<&0; then echo "$(($2 - 1)) cut" >&@CODES; fi
  echo "$2 $1" >&@CODES
} 2>/dev/null

# BusyBox's `timeout` would keep the pipe open for a second, so this has a timer of its own.
_muster_never_ends() {
  head -c 8388608 <&3 &
  reader=$!
  (
    exec 3<&- @CODES>&- @OUTPUT>&- @MESSAGES>&-
    trap 'kill $!; exit' TERM
    sleep 2 &
    wait $! && kill $reader
  ) &
  wait $reader
  status=$?
  kill $!
  [ $status = 143 ] || [ "$(head -c 1 | wc -c)" -gt 0 ]
} >/dev/null

# Reads a pipe's exit codes, and exits with the last command's, or else with that of the first that failed.
# Arguments: when an earlier command's failure ends the check (always, never, or if the last succeeds), the number of
# commands, and then the line number and text of each.
_muster_pipe() {
  set +e
  abort=$1 count=$2 left=$2 cut= last=1 first=$2 code=0
  shift 2
  while [ "$left" -gt 0 ] && IFS=' ' read -r stage status; do
    case $status in cut) cut="$cut <$stage>" && continue ;; esac
    left=$((left - 1))
    [ "$stage" = "$count" ] && last=$status && continue
    case "$status$cut" in 0* | 141* | *"<$stage>"*) continue ;; esac
    [ "$stage" -lt "$first" ] && first=$stage code=$status
  done
  [ "$left" = 0 ] || _muster_abort
  shift $((2 * first - 2))
  _muster_report "$code" "$1" "$2" || case $abort,$last in always,* | if_last_succeeds,0) _muster_abort ;; esac
  [ "$last" = 0 ] && exit "$code"
  exit "$last"
} 2>/dev/null
