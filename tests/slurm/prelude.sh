# Read before each case. A case prints only what is the same on Muster and on Slurm.
export LC_ALL=C TZ=UTC
RUN=r$$

submit() { sbatch --parsable -o /dev/null "$@" | tee -a ids; }
trap '[ ! -s ids ] || scancel $(cat ids)' EXIT

await() {
    tries=0
    until eval "$1"; do
        [ $((tries += 1)) -lt 300 ] || { echo "never true: $1"; exit 1; }
        sleep 0.1
    done
}
ask() { squeue --noheader --states=all --jobs="$1" --format="$2"; }
reach() { await "[ \"\$(ask $1 %T | sort -u)\" = $2 ]"; }
# Slurm's accounting lags its queue.
booked() { await "[ \$(sacct -nP -j $1 -o state | grep -cvE 'PENDING|RUNNING') -ge $2 ]"; }

# What squeue says of a job that is submitted on hold, or else the exit status of sbatch.
peek() {
    format=$1; shift
    if id=$(sbatch --parsable --hold "$@" 2>/dev/null); then ask "$id" "$format"; scancel "$id"; else echo "exit $?"; fi
}
status() { "$@" >/dev/null 2>&1; echo "exit $?"; }
script() { printf '%s\n' '#!/bin/sh' "$@" >job.sh; }
BLOCK='until [ -e free ]; do sleep 0.05; done'
