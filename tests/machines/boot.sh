# shellcheck shell=bash
# The steps that every machine's boot is made of. The lab puts a deadline on the whole boot.

daemons=()

# Starts a program that runs for as long as the machine does, with a log of its own.
daemon() {
    "$@" >>"$1.log" 2>&1 &
    daemons+=("$!:$1")
}

# As `daemon`, and starts it again whenever it ends, as a kubelet does with a static pod.
restarted_daemon() {
    while :; do
        "$@" || sleep 1
    done >>"$1.log" 2>&1 &
}

# Repeats a command until it succeeds, and ends the boot if a daemon dies first.
await() {
    until "$@" >/dev/null 2>&1; do
        for entry in "${daemons[@]}"; do
            if ! kill -0 "${entry%:*}" 2>/dev/null; then
                echo "${entry#*:} has ended:" >&2
                tail -n 5 "${entry#*:}.log" >&2
                exit 1
            fi
        done
        sleep 0.1
    done
}

# Tells the lab that the boot is done, and stays to reap orphans.
ready() {
    touch ready
    while :; do
        sleep infinity &
        wait || :
    done
}
